"""The HTTP client through which commands call the API."""

import json
import time
from collections.abc import Iterator
from functools import cache
from typing import Any
from urllib.parse import quote

import httpx
from pydantic import BaseModel

from nightrounds.output import Unavailable
from shared.base.problems import Conflict, NotFound, Problem, Refused
from shared.base.settings import Settings
from shared.runs.records import RunReport
from shared.runs.states import OPEN_RUN_STATES

_RECONNECT_SECONDS = 120
_REFUSALS = {404: NotFound, 409: Conflict}
_authorities = cache(httpx.create_ssl_context)


class Client:
    def __init__(self, settings: Settings | None = None) -> None:
        settings = settings or Settings.load()
        self.url = settings.url
        self.http = httpx.Client(
            base_url=f"{settings.url}/api/v1",
            headers={"Authorization": f"Bearer {settings.require('token')}"},
            timeout=httpx.Timeout(600, connect=10),
            # Loading the authorities is a tenth of a short command. Plain HTTP needs none, and no redirect is followed.
            verify=False if settings.url.startswith("http://") else _authorities(),
            # A proxy named in the environment cannot reach this machine's loopback.
            mounts={"all://127.0.0.1": None, "all://localhost": None},
        )

    def send(self, method: str, path: str, body: Any = None, **options: Any) -> httpx.Response:
        if body is not None:
            options["json"] = body.model_dump(mode="json") if isinstance(body, BaseModel) else body
        try:
            return _raise_for_problem(self.http.request(method, path, **options))
        except httpx.TransportError as error:
            raise Unavailable(f"The API at {self.url} did not answer ({error}). Is it up? nightrounds status") from None

    def get(self, path: str, **parameters: Any) -> Any:
        given = {key: value for key, value in parameters.items() if value is not None}
        return self.send("GET", path, params=given).json()

    def post(self, path: str, body: Any = None, **parameters: Any) -> Any:
        return self.send("POST", path, body, params=parameters or None).json()

    def every(self, path: str, **parameters: Any) -> Iterator[Any]:
        """Yields all the items of a paged list."""
        offset = 0
        while offset is not None:
            page = self.get(path, limit=1000, offset=offset, **parameters)
            yield from page["items"]
            offset = page["next_offset"]

    def lines(self, path: str, **parameters: Any) -> Iterator[str]:
        """Yields a long answer's lines as they come. It raises if the answer breaks off."""
        given = {key: value for key, value in parameters.items() if value is not None}
        try:
            with self.http.stream("GET", path, params=given) as response:
                yield from _raise_for_problem(response).iter_lines()
        except httpx.TransportError as error:
            raise Unavailable(f"The API at {self.url} did not finish its answer ({error}).") from None

    def report(self, run: int) -> RunReport:
        return RunReport.model_validate(self.get(f"/runs/{run}"))

    def events(self, run: int) -> Iterator[dict[str, Any]]:
        """Yields a run's events until it ends, and reconnects if the API restarts."""
        last_event_id = "0"
        last_heard = time.monotonic()
        while time.monotonic() - last_heard < _RECONNECT_SECONDS:
            try:
                headers = {"Last-Event-ID": last_event_id}
                with self.http.stream("GET", f"/runs/{run}/events", headers=headers) as response:
                    for line in _raise_for_problem(response).iter_lines():
                        field, _, value = line.partition(": ")
                        last_heard = time.monotonic()
                        if field == "id":
                            last_event_id = value
                        elif field == "data":
                            event = json.loads(value)
                            yield event
                            if _ends_the_run(event):
                                return
                if self.report(run).finished_at:
                    return
            except (httpx.TransportError, Unavailable):
                pass
            time.sleep(0.5)
        raise Unavailable(f"The API at {self.url} stopped answering. Run {run} goes on: nightrounds show {run}")


def pipeline_path(name: str) -> str:
    return f"/pipelines/{quote(name, safe='')}"


def _ends_the_run(event: dict[str, Any]) -> bool:
    return event["type"].startswith("run.") and event["data"]["state"] not in OPEN_RUN_STATES


def _raise_for_problem(response: httpx.Response) -> httpx.Response:
    """Returns a successful response, and raises any other as one of our own exceptions."""
    if response.is_success:
        return response
    response.read()
    is_problem = response.headers.get("content-type") == "application/problem+json"
    document: Any = response.json() if is_problem else {"detail": f"{response.status_code} {response.reason_phrase}"}
    if not response.is_client_error:
        raise Unavailable(document["detail"])
    problems = [Problem(**each) for each in document.get("problems", [])] or [Problem(document["detail"])]
    refusal = _REFUSALS.get(response.status_code, Refused)
    raise refusal(*problems)
