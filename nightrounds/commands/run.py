"""Starting a run."""

from datetime import datetime
from pathlib import Path
from typing import Annotated

import typer

from nightrounds.output import AsJson, report, table

app = typer.Typer()
NoWait = Annotated[bool, typer.Option("--no-wait", help="Return as soon as it is requested.")]
AcceptShrink = Annotated[
    list[str] | None, typer.Option(metavar="TABLE", help="Let this source table lose any number of rows.")
]


@app.command()
def run(
    pipeline: Annotated[str, typer.Argument(metavar="DIR-or-NAME", help="A folder is applied first.")],
    target: Annotated[str, typer.Option(help="Where it builds.")] = "prod",
    select: Annotated[
        list[str] | None, typer.Option(help="A task's id or a glob; +X adds upstream, X+ downstream.")
    ] = None,
    as_of: Annotated[datetime | None, typer.Option(formats=["%Y-%m-%d"], help="Default: today.")] = None,
    accept_shrink: AcceptShrink = None,
    full_refresh: Annotated[
        bool, typer.Option("--full-refresh", help="Copy incremental tables whole.")
    ] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Print the plan, and change nothing.")] = False,
    no_wait: NoWait = False,
    as_json: AsJson = False,
) -> None:
    """Run a pipeline, and show its progress."""
    from nightrounds.client import Client, pipeline_path
    from nightrounds.folders import open_pipeline
    from nightrounds.progress import finish
    from nightrounds.sync import apply_folder

    options = {
        "target": target,
        "select": select or [],
        "as_of": as_of and as_of.date().isoformat(),
        "accept_shrink": accept_shrink or [],
        "full_refresh": full_refresh,
    }
    client, folder = Client(), Path(pipeline)
    local = open_pipeline(folder) if "/" in pipeline or any(folder.glob("pipeline.y*ml")) else None
    path = pipeline_path(local.name if local else pipeline)
    if dry_run or (local and select):
        # Planning first also refuses a wrong selection before the folder is applied.
        plan = client.post(
            f"{path}/plan", {"options": options, "bundle": local and local.bundle.model_dump(mode="json")}
        )
        if dry_run:
            tasks = [task for task in plan["tasks"] if not task["housekeeping"]]
            rows = [(task["id"], ", ".join(task["depends_on"])) for task in tasks]
            return report(
                as_json, plan | {"tasks": tasks}, *table(["task", "after"], rows), "Nothing was run."
            )
    if local:
        apply_folder(client, folder)
    finish(client, client.post(f"{path}/runs", options)["id"], wait=not no_wait, as_json=as_json)
