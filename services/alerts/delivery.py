"""Sends the mail that is due, at least once to each recipient, and keeps trying those that did not take it."""

import asyncio
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import aiosmtplib
import httpx
import structlog
from sqlalchemy import ColumnElement, Row, func, select, update

from services.alerts import smtp, webhooks
from shared.base.problems import Refused
from shared.base.settings import Settings
from shared.base.webhooks import find_webhook
from shared.control.mail import Mail, queue_mail
from shared.control.store import Database
from shared.control.tables import mail
from shared.definitions.values import connection_of
from shared.worker.deployment import Deployment

log = structlog.get_logger()
_CLAIM_IN_LEASES = 4
_MAX_BACK_OFF_SECONDS = 600


@dataclass(frozen=True)
class _Undelivered:
    recipients: tuple[str, ...] = ()
    retry_after: float = 0


async def send_due(deployment: Deployment) -> None:
    """Sends the mail that is due, oldest first, until there is none or the service stops."""
    while not deployment.stop.is_set() and (row := await _claim(deployment.store, deployment.settings)):
        await _send(deployment, row)


async def send_now(deployment: Deployment, message: Mail) -> bool:
    """Stores a mail and tries it at once, even in a service that is stopping. Says whether every recipient has it."""
    is_this = mail.c.id == message.id
    async with deployment.store.transaction() as transaction:
        await queue_mail(transaction, message)
        row = await _claim(transaction, deployment.settings, is_this)
    if row:
        await _send(deployment, row)
    return (await deployment.store.execute(select(mail.c.sent_at).where(is_this))).scalar() is not None


async def _claim(database: Database, settings: Settings, *which: ColumnElement[bool]) -> Row[Any] | None:
    """Takes a mail by putting off its due time. If the sender dies, it falls due again."""
    due = select(mail.c.id).where(mail.c.sent_at.is_(None), mail.c.due_at <= func.statement_timestamp(), *which)
    oldest = due.order_by(mail.c.due_at).limit(1).with_for_update(skip_locked=True)
    claimed_for = timedelta(seconds=settings.lease_seconds * _CLAIM_IN_LEASES)
    claim = (
        update(mail)
        .where(mail.c.id == oldest.scalar_subquery())
        .values(due_at=func.now() + claimed_for, tries=mail.c.tries + 1)
        .returning(mail)
    )
    return (await database.execute(claim)).first()


async def _send(deployment: Deployment, row: Row[Any]) -> None:
    """Delivers a claimed mail, and records who is still to get it."""
    settings = deployment.settings
    with structlog.contextvars.bound_contextvars(mail=row.id, tries=row.tries):
        left = await _deliver(Mail.model_validate(row._mapping), settings)
    claimed = update(mail).where(mail.c.id == row.id)
    if left.recipients:
        seconds = max(settings.retry_seconds * 2 ** min(row.tries, 20), left.retry_after)
        back_off = timedelta(seconds=min(seconds, _MAX_BACK_OFF_SECONDS))
        await deployment.store.execute(claimed.values(recipients=left.recipients, due_at=func.now() + back_off))
    else:
        await deployment.store.execute(claimed.values(sent_at=func.now()))


async def _deliver(outgoing: Mail, settings: Settings) -> _Undelivered:
    """Tries the mail server and every webhook at once, so that one which hangs keeps none of the others waiting."""
    recipients = dict.fromkeys(outgoing.recipients)
    addresses = tuple(each for each in recipients if connection_of(each) is None)
    attempts = [_post(outgoing, each, settings) for each in recipients if each not in addresses]
    if addresses:
        attempts.append(_mail(outgoing.model_copy(update={"recipients": addresses}), settings))
    results = await asyncio.gather(*attempts)
    left = tuple(recipient for result in results for recipient in result.recipients)
    return _Undelivered(left, max((result.retry_after for result in results), default=0))


async def _mail(outgoing: Mail, settings: Settings) -> _Undelivered:
    try:
        return _Undelivered(tuple(await smtp.send(outgoing, settings.require("smtp_url"), settings.mail_from)))
    except (aiosmtplib.SMTPException, OSError, Refused) as error:
        log.warning("mail not sent", error=type(error).__name__)
        return _Undelivered(outgoing.recipients)


async def _post(outgoing: Mail, recipient: str, settings: Settings) -> _Undelivered:
    name = connection_of(recipient) or ""
    try:
        await webhooks.post(outgoing, find_webhook(settings.connections_file, name))
        return _Undelivered()
    except webhooks.NotAccepted as refusal:
        log.warning("message not posted", connection=name, status=refusal.status)
        return _Undelivered((recipient,), refusal.retry_after)
    except Refused as refused:
        log.warning("message not posted", connection=name, cause=str(refused))
    except (httpx.HTTPError, OSError, ValueError) as error:
        log.warning("message not posted", connection=name, error=type(error).__name__)
    return _Undelivered((recipient,))
