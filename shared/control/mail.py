"""Mail is written to the control store first, so that it outlives a mail server that is down."""

from sqlalchemy.dialects.postgresql import insert

from shared.control.store import Database
from shared.control.tables import mail
from shared.frozen import Frozen


class Letter(Frozen):
    id: str
    """The same for every attempt to write or to send this letter."""
    topic: str
    recipients: tuple[str, ...]
    subject: str
    body: str


async def write_letter(database: Database, letter: Letter) -> None:
    """The alerts service sends it."""
    await database.execute(insert(mail).values(letter.model_dump(mode="json")).on_conflict_do_nothing())
