"""What a step's arrows share while it runs."""

from collections import Counter

from services.transform.omop.ids import IdAllocator
from services.transform.omop.pieces import REJECT_COLUMNS, Pieces, column_definitions
from shared.omop.notes import CodesNotes, RejectsNotes
from shared.omop.rules import Function, RuleCall
from shared.omop.tasks import Step
from shared.warehouse.build import Build, Job

CODE_COLUMNS = {
    "step": "text",
    "target": "text",
    "field": "text",
    "function": "text",
    "lookup": "text",
    "code": "text",
    "description": "text",
    "unmapped": "boolean",
    "rows": "bigint",
}
"""How often each code was looked up. `lookup` is a vocabulary, or a file."""


class Workspace:
    """The working state of one step: its scratch tables, its ids, its rejects and its lookup files."""

    def __init__(self, build: Build) -> None:
        self.build = build
        self.step = build.job.task.settings_as(Step)
        self.pieces = Pieces(build)
        self.ids = IdAllocator(self.pieces, self.step.plan.mapped_sequences)
        self.rejects = self.pieces.scratch()
        self.codes = self.pieces.scratch()
        self.guarded_arrows: list[str] = []
        """The labels of the arrows whose sources held a value that would not cast."""
        self.guarded_last_time = _guarded_last_time(build.job)
        """Such a value is seldom gone by the next night, so these arrows start with guards."""
        self.knows_all_persons = False
        """Whether every row of `person` has been written by now."""
        self._file_tables: dict[tuple[object, ...], str] = {}

    async def open(self) -> None:
        # Compiling a long statement to machine code takes more time than it saves.
        await self.build.execute("set local jit = off")
        # At the default cost, the sort that numbers the rows is never shared among workers.
        await self.build.execute("set local parallel_tuple_cost = 0.005")
        await self.build.execute(f"create table {self.rejects} ({column_definitions(REJECT_COLUMNS)})")
        await self.build.execute(f"create table {self.codes} ({column_definitions(CODE_COLUMNS)})")

    async def close(self, rejected: int) -> None:
        """Keeps the rejects and the counts of codes, for later steps and for post-automation."""
        code_rows = (await self.build.fetch(f"select count(*) from {self.codes}"))[0][0]
        rejects_notes = RejectsNotes(holds="rejects", dirty=tuple(self.guarded_arrows))
        codes_notes = CodesNotes(holds="codes", positions=self.ids.positions)
        self.pieces.add(self.rejects, "rejects", rejected, rejects_notes)
        self.pieces.add(self.codes, "codes", code_rows, codes_notes)

    async def file_table(self, step: str, call: RuleCall) -> str:
        """The table that holds the Usagi file or CSV map that a call names. It is loaded once."""
        names = [argument.text for argument in call.name_arguments.values()]
        key = (step, call.function, *names)
        if key not in self._file_tables:
            pairs = sorted(self.step.plan.lookups[step].pairs(call))
            self._file_tables[key] = await self._load_pairs(pairs, is_usagi=call.function is Function.USAGI_MAP)
        return self._file_tables[key]

    async def _load_pairs(self, pairs: list[tuple[str, str]], is_usagi: bool) -> str:
        """Each row has a code, a target, the target's domain, and whether the code has several targets."""
        if is_usagi:
            concepts = self.build.relations["vocab.concept"]
            target_type = "bigint"
            target_and_domain = f"target::bigint, (select domain_id from {concepts} where concept_id = target::bigint)"
        else:
            target_type = "text"
            target_and_domain = "nullif(target, ''), null"
        codes = [code for code, _ in pairs]
        targets = [target for _, target in pairs]
        target_counts = Counter(codes)
        has_several = [target_counts[code] > 1 for code in codes]

        table = self.pieces.scratch()
        await self.build.execute(
            f"create table {table} (code text, target {target_type}, domain text, several boolean)"
        )
        insert = (
            f"insert into {table} select code, {target_and_domain}, several"
            " from unnest($1::text[], $2::text[], $3::boolean[]) as line (code, target, several)"
        )
        await self.build.execute(insert, codes, targets, has_several)
        await self.build.analyze(table)
        return table


def _guarded_last_time(job: Job) -> set[str]:
    labels: set[str] = set()
    for table in job.base.values():
        notes = RejectsNotes.on(table) if table.task == job.task.id else None
        if notes:
            labels.update(notes.dirty)
    return labels
