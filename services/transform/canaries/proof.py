"""Which of the things that changed moved a table's rows, shown by building it again with one at a time."""

from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass
from typing import Generic, TypeVar

F = TypeVar("F", bound=Hashable)
Replay = Callable[[frozenset[F], int], Awaitable[str | None]]
"""Builds the table with only these changes made, and gives a digest of its rows, or None if it cannot be built.

The number tells apart builds with the same changes, so that results can be remembered.
"""


@dataclass(frozen=True)
class Proof(Generic[F]):
    moved: frozenset[F]
    unexplained: bool
    """The rows change though nothing known does."""


async def prove(changes: frozenset[F], suspects: frozenset[F], before: str, after: str, replay: Replay[F]) -> Proof[F]:
    """`suspects` are blamed where the table is so erratic that nothing can be shown."""
    if not changes:
        return Proof(changes, unexplained=True)
    nothing: frozenset[F] = frozenset()
    control, whole = await replay(nothing, 0), await replay(changes, 0)
    old_repeats = control is not None and (control == before or control == await replay(nothing, 1))
    new_repeats = whole is not None and (whole == after or whole == await replay(changes, 1))
    moved = set()
    for change in changes:
        # Made alone, and undone alone: a change may move rows only in company with another.
        trials = [(frozenset({change}), control)] if old_repeats else []
        trials += [(changes - {change}, whole)] if new_repeats else []
        verdicts = []
        for made, reference in trials:
            if (digest := await replay(made, 0)) is not None:
                if digest == reference:
                    verdicts.append(False)
                elif (old_repeats and new_repeats) or change in suspects or digest == await replay(made, 1):
                    verdicts.append(True)
                    break
        if any(verdicts) or (not verdicts and (trials or change in suspects)):
            moved.add(change)
    drifted = old_repeats and control != before
    return Proof(frozenset(moved), unexplained=drifted or whole != after or not moved)
