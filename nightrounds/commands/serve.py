"""Running one service."""

import importlib
from typing import Annotated

import typer

from nightrounds.output import AsJson, report
from shared.problems import Refused

app = typer.Typer()


@app.command()
def serve(
    service: Annotated[str, typer.Argument(help="api, scheduler, acquisition, transform, alerts or export.")],
    stage: Annotated[list[str] | None, typer.Option(help="Only this stage's queue. May be repeated.")] = None,
    concurrency: Annotated[int, typer.Option(min=1, max=100, help="Tasks at once, for each stage.")] = 5,
    once: Annotated[bool, typer.Option("--once", help="Take one task, then exit.")] = False,
    as_json: AsJson = False,
) -> None:
    """Run one service, in a container or as one more worker."""
    from nightrounds.stack import service_names
    from shared.worker.process import ServeOptions, run_service

    if service not in service_names():
        raise Refused(f'There is no service "{service}". There are {", ".join(service_names())}.')
    module = importlib.import_module(f"services.{service}.service")
    run_service(service, module.serve, ServeOptions(tuple(stage or ()), concurrency, once))
    report(as_json, {"service": service, "stopped": True})
