"""How the people behind a source's keys have changed."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from shared.definitions.task import digest_of


class Link(NamedTuple):
    """A row of a subsample's table of people."""

    person_id: str
    patient_key: str
    member: bool
    found: bool


@dataclass(frozen=True)
class Reshuffle:
    people: Mapping[str, int]
    """How many members were merged, split, reassigned or lost."""
    keys: frozenset[str]
    """Every key that those members had or have."""
    mark: str
    """Tells this reshuffle from another that happens to move the same rows."""

    @property
    def moved_keys(self) -> bool:
        """A member who is only lost may have been dropped by logic, with no key changing hands."""
        return bool(self.people.keys() - {"lost"})


def reshuffle(before: Iterable[Link], after: Iterable[Link]) -> Reshuffle:
    before, after = [link for link in before if link.member], list(after)
    old, new = _keys_by_person(before), _keys_by_person(after)
    holders: dict[str, set[str]] = defaultdict(set)
    for person, keys in new.items():
        for key in keys:
            holders[key].add(person)
    links = [link for link in (*before, *after) if link.member]
    kinds = {}
    for person in {link.person_id for link in links}:
        had, has = old.get(person, set()), new.get(person, set())
        takers = {other for key in had - has for other in holders[key]}
        if had == has:
            continue
        if not has and not takers:
            kinds[person] = "lost"
        elif (had and had < has) or (not has and any(new[other] - had for other in takers)):
            kinds[person] = "merged"
        elif (takers and has & had) or len(takers) > 1:
            kinds[person] = "split"
        else:
            kinds[person] = "reassigned"
    affected = frozenset(link.patient_key for link in links if link.person_id in kinds)
    moves = (f"{person} {sorted(old.get(person, ()))} {sorted(new.get(person, ()))}" for person in sorted(kinds))
    takers = {other for key in affected for other in holders[key]}
    return Reshuffle(dict(sorted(Counter(kinds.values()).items())), affected, digest_of(*moves, *sorted(takers)))


def describe(source: str, change: Reshuffle) -> str:
    words = {"lost": "no longer found (removed, or merged into someone else)"}
    counted = (
        f"{count:,} {'person was' if count == 1 else 'people were'} {words.get(kind, kind)}"
        for kind, count in change.people.items()
    )
    return f"In {source}, {' and '.join(counted)}."


def _keys_by_person(links: Iterable[Link]) -> dict[str, set[str]]:
    keys: dict[str, set[str]] = defaultdict(set)
    for link in links:
        if link.found:
            keys[link.person_id].add(link.patient_key)
    return dict(keys)
