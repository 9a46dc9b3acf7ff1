"""A service as an operating-system process."""

import asyncio
import signal
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

import structlog
import uvloop

from shared.logs import configure_logs
from shared.settings import Settings
from shared.worker.deployment import Deployment, open_deployment

log = structlog.get_logger()


@dataclass(frozen=True)
class ServeOptions:
    stages: tuple[str, ...] = ()
    """None means all of the service's stages."""
    concurrency: int = 5
    once: bool = False
    """Take one task, and exit when it is done."""


Serve = Callable[[Deployment, ServeOptions], Awaitable[None]]


def run_service(name: str, serve: Serve, options: ServeOptions) -> None:
    """The first SIGTERM or SIGINT drains the service, and a second ends it."""

    async def main() -> None:
        async with open_deployment(Settings.load(), name) as deployment:
            loop = asyncio.get_running_loop()

            def drain(number: int) -> None:
                log.info("draining")
                loop.remove_signal_handler(number)
                deployment.stop.set()

            for number in (signal.SIGTERM, signal.SIGINT):
                loop.add_signal_handler(number, drain, number)
            log.info("started")
            await serve(deployment, options)
        log.info("stopped")

    configure_logs(name)
    uvloop.run(main())
