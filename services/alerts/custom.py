"""Custom alerts. The mail gives a name, a count and a link, and the rows stay in the warehouse."""

from datetime import timedelta
from urllib.parse import quote

from sqlalchemy import exists, func, select

from services.alerts.delivery import send_now
from shared.clinical.alerts import Alert
from shared.control.mail import Mail
from shared.control.store import Store
from shared.control.tables import mail
from shared.definitions.task import digest_of
from shared.pipeline.absence import absence_of
from shared.pipeline.kinds import load_builders
from shared.runs.outcome import Outcome, because_absent, describe_absence
from shared.runs.request import Target
from shared.warehouse.build import Job
from shared.worker.jobs import open_job, run_job
from shared.worker.runtime import Assignment

_BUILDERS = load_builders("alerts")


async def run_alert(assignment: Assignment) -> Outcome:
    """Runs an alert's query. In production, it mails the recipients if there are any rows.

    Silence would tell them that all is well. So they are also told when an absent table may be why there are none.
    """
    deployment = assignment.deployment
    job = await open_job(assignment)
    alert = job.task.settings_as(Alert)
    outcome = await run_job(job, _BUILDERS[type(job.task.settings)])
    absent = absence_of(job.task, job.inputs).tables
    if not (outcome.rows or absent) or job.request.target is not Target.PROD:
        return outcome
    link = f"{deployment.settings.url}/runs/{job.run}/tasks/{quote(job.task.id)}"
    message = _compose(job, alert, outcome, absent, link) if outcome.rows else _not_checked(job, alert, absent, link)
    if alert.pause and await _is_paused(deployment.store, message, alert.pause):
        return outcome.model_copy(update={"details": {"mail": "paused"}})
    if await send_now(deployment, message):
        return outcome.model_copy(update={"details": {"mail": "sent"}})
    warning = "The mail server or a webhook has not taken the alert yet. It is kept, and will be tried again."
    return outcome.model_copy(update={"details": {"mail": "waiting"}, "warnings": (*outcome.warnings, warning)})


def _compose(job: Job, alert: Alert, outcome: Outcome, absent: tuple[str, ...], link: str) -> Mail:
    count = f"{outcome.rows:,} {'row' if outcome.rows == 1 else 'rows'}"
    lines = [
        f"The alert {job.task.name} of {job.pipeline.name} found {count}, as of {job.as_of}.",
        alert.description,
        outcome.message,
        describe_absence(absent, computed=True) if absent else None,
        link,
    ]
    return Mail(
        id=f"alert.{job.build}.{digest_of(job.task.id)}",
        topic=f"{job.pipeline.name} {job.task.id}",
        recipients=alert.recipients,
        subject=alert.subject or f"[{job.pipeline.name}] {job.task.name}: {count}",
        body="\n\n".join(filter(None, lines)),
    )


def _not_checked(job: Job, alert: Alert, absent: tuple[str, ...], link: str) -> Mail:
    """One for each day, however often the alert runs. Its topic is its own, so it does not pause the alert."""
    lines = [
        f"The alert {job.task.name} of {job.pipeline.name} could not be checked as of {job.as_of},"
        f" {because_absent(absent)}. Do not take its silence to mean that there is nothing to find.",
        alert.description,
        link,
    ]
    return Mail(
        id=f"unchecked.{job.as_of}.{digest_of(job.pipeline.name, job.task.id)}",
        topic=f"{job.pipeline.name} {job.task.id} not checked",
        recipients=alert.recipients,
        subject=f"[{job.pipeline.name}] {job.task.name}: not checked",
        body="\n\n".join(filter(None, lines)),
    )


async def _is_paused(store: Store, message: Mail, pause: timedelta) -> bool:
    """Says whether the alert fired within `pause`. Mail from an earlier attempt of this task does not count."""
    recent = exists().where(
        mail.c.topic == message.topic, mail.c.id != message.id, mail.c.created_at > func.now() - pause
    )
    return bool((await store.execute(select(recent))).scalar())
