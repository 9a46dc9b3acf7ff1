"""Turns omop/ into tasks: one for each of the user's steps, and three that are built in."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Annotated

from pydantic import Field, InstanceOf
from pydantic.json_schema import SkipJsonSchema

from shared.base.problems import Problem, Refused, did_you_mean
from shared.definitions.folder import File
from shared.definitions.omop_settings import OmopSettings
from shared.definitions.queries import with_vars
from shared.definitions.reading import ReadContext
from shared.definitions.settings import settings_path
from shared.definitions.task import Read, Task, TaskSettings, digest_of
from shared.definitions.values import Duration
from shared.definitions.variables import Variables
from shared.omop.arrows import Arrow, Lookups, Rule, StepMapping
from shared.omop.lookups import read_local_concepts
from shared.omop.ordering import Cycle, Dependencies, Rival, find_rivals, put_in_order, rival_rules
from shared.omop.overlay import StepSources
from shared.omop.riah import source_name
from shared.omop.rules import Function
from shared.omop.spec import CDM, clinical_tables, vocabulary_tables
from shared.omop.sql_reads import reads_of_other_stages, require_filled
from shared.omop.step_file import StepFile
from shared.omop.step_folder import mapping_of, read_step_folder
from shared.runs.stages import RANK
from shared.sql.quoting import split_name
from shared.sql.script import Script
from shared.sql.synonyms import own_name

VOCABULARY = "acquisition/vocab"
PRE = "pre_automation"
POST = "post_automation"
LOCAL_CONCEPTS = "omop/concepts.csv"
CODES = "_vocab.codes"
"""Every code of the vocabulary, with each standard concept that it maps to."""
REJECTS = "cdm_audit.rejects"
UNMAPPED = "cdm_audit.unmapped_codes"


class Automation(TaskSettings):
    omop: OmopSettings
    timeout: Duration = timedelta(hours=12)


class Vocabulary(Automation):
    """Loads an Athena download, and the local concepts."""


class PreAutomation(Automation):
    """Creates every table of the CDM, empty."""


class PostAutomation(Automation):
    """Assembles the steps' pieces, derives what the toggles ask for, and checks the whole."""


@dataclass(frozen=True)
class WiredStep:
    """A step's mapping, and what it must know of the other steps in order to run."""

    sources: StepSources
    mapping: StepMapping
    arrows: tuple[Arrow, ...]
    """The step's arrows, in the order in which they run."""
    rivals: Mapping[Arrow, list[Rival]]
    lookups: Mapping[str, Lookups]
    """Every step's lookup files, since a rival's rule uses the files of the rival's step."""
    after: Mapping[str, list[str]]
    """The steps that it follows, and why."""
    mapped_sequences: frozenset[str]
    """The sequences that feed an index map, in any step."""
    complete_tables: frozenset[str]
    """The CDM tables that are filled by this step and those in `after`, and by no other."""
    queried_tables: frozenset[str]
    """The CDM tables that a query reads, in any step."""

    @property
    def sees_all_persons(self) -> bool:
        return "person" in self.complete_tables


@dataclass(frozen=True)
class _ParsedStep:
    """A step as its own folder describes it."""

    sources: StepSources
    mapping: StepMapping
    digest: str
    files_digest: str


class Step(StepFile):
    omop: OmopSettings
    plan: SkipJsonSchema[Annotated[InstanceOf[WiredStep], Field(exclude=True, repr=False)]]

    @property
    def expected(self) -> tuple[str, ...]:
        return self.plan.mapping.expected_tables if self.expected_tables is None else self.expected_tables

    def scripts(self) -> list[Script]:
        return [arrow.query.script for arrow in self.plan.arrows if arrow.query]

    def assembles(self, table: str) -> bool:
        schema, name = split_name(table)
        return schema == CDM and name in self.plan.complete_tables

    def whole_of(self, table: str) -> str:
        """The CDM table that a piece belongs to: `cdm.person` for `_omop_NAME.person_7`."""
        return f"{CDM}.{table.partition('.')[2].rpartition('_')[0]}"


def pieces_schema(step: str) -> str:
    return f"_omop_{step}"


def check_step_name(name: str, path: str | None = None) -> None:
    if name in (PRE, POST):
        raise Refused(Problem(f"{name} is built in: it is set under `omop:` in pipeline.yml", path))
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,39}", name):
        raise Refused(Problem("a step's name is up to 40 letters, digits, _ and -", path))


def read_omop(context: ReadContext) -> list[Task]:
    """The OMOP tasks. Steps find their sources among the tasks that have been read so far."""
    folder = context.folder
    omop = context.settings.omop
    path = settings_path(folder.paths)
    concepts = folder.take_one(LOCAL_CONCEPTS)
    files = folder.take("omop")
    if omop is None:
        if files or concepts:
            message = 'the folder omop/ needs a line here, such as `omop: {version: "5.4", vocabulary: athena}`'
            folder.problems.append(Problem(message, path))
        return []
    with folder.collecting():
        if concepts:
            read_local_concepts(concepts.path, concepts.content)
    by_step: dict[str, list[File]] = defaultdict(list)
    for file in files:
        if file.path.count("/") > 1:
            by_step[file.path.split("/")[1]].append(file)
        else:
            message = f"this belongs in a step's folder, omop/NAME/. Only {LOCAL_CONCEPTS} stands by itself"
            folder.problems.append(Problem(message, file.path, 1))
    earlier = [table for task in context.tasks if RANK[task.stage] < RANK["omop"] for table in task.produces]
    parsed: dict[str, _ParsedStep] = {}
    for name, step_files in by_step.items():
        with folder.collecting():
            parsed[name] = _parse_step(name, step_files, omop.version, [*earlier, "vocab.*"], context.settings.vars)
    steps: list[Task] = []
    if len(parsed) == len(by_step):  # otherwise a producer would seem to be missing
        with folder.collecting():
            steps = _step_tasks(parsed, omop)
    return [*_built_in_tasks(path, omop, concepts, steps), *steps]


def _parse_step(
    name: str, files: list[File], version: str, source_tables: list[str], variables: Variables
) -> _ParsedStep:
    check_step_name(name, files[0].path)
    sources = read_step_folder(f"omop/{name}/", files, version)
    mapping = _resolve_sources(mapping_of(sources, version), sources.step, source_tables)
    mapping = replace(mapping, arrows=tuple(_with_vars(arrow, variables) for arrow in mapping.arrows))
    paths_and_contents: list[str | bytes] = []
    logic: list[str | bytes] = [name, sources.step.logic]
    for file in files:
        paths_and_contents += [file.path, file.content]
        if file.path not in (f"omop/{name}/step.yml", f"omop/{name}/step.yaml"):
            logic += [file.path, file.content]
    for arrow in mapping.arrows:
        logic += arrow.query.script.constants if arrow.query else []
    return _ParsedStep(sources, mapping, digest_of(*logic), digest_of(*paths_and_contents))


def _with_vars(arrow: Arrow, variables: Variables) -> Arrow:
    if arrow.query is None:
        return arrow
    return replace(arrow, query=replace(arrow.query, script=with_vars(arrow.query.script, ["as_of"], variables)))


def _built_in_tasks(path: str, omop: OmopSettings, concepts: File | None, steps: list[Task]) -> list[Task]:
    tables = clinical_tables(omop.version)
    unused = None if omop.thresholds else {"thresholds"}  # stored fingerprints were made without the key
    return [
        Task(
            "acquisition",
            "vocab",
            path,
            Vocabulary(omop=omop),
            digest_of(omop.version, omop.vocabulary or "", concepts.content if concepts else b""),
            produces=(*(f"vocab.{name}" for name in vocabulary_tables(omop.version)), CODES),
        ),
        Task(
            "omop",
            PRE,
            path,
            PreAutomation(omop=omop),
            digest_of(repr(tables)),
            produces=("_cdm.*",),
            after=(VOCABULARY,),
        ),
        Task(
            "omop",
            POST,
            path,
            PostAutomation(omop=omop),
            digest_of(omop.model_dump_json(exclude=unused), *(step.id for step in steps)),
            produces=(*(f"cdm.{name}" for name in tables), REJECTS, UNMAPPED),
            after=(VOCABULARY, f"omop/{PRE}", *(step.id for step in steps)),
        ),
    ]


def _resolve_sources(mapping: StepMapping, step: StepFile, tables: list[str]) -> StepMapping:
    """Gives each source its schema. A design that cannot run yet may name tables that do not exist yet."""
    arrows = []
    problems = []
    for arrow in mapping.arrows:
        found = _find_source(arrow.source_table, step.source_schema, tables) if arrow.source_table else []
        if len(found) == 1:
            arrows.append(replace(arrow, source=found[0]))
            continue
        arrows.append(arrow)
        if not arrow.source_table or mapping.needs_rule:
            continue
        if found:
            message = f"this could be {' or '.join(found)}; `source_schema` in step.yml says which"
        else:
            name = ".".join(filter(None, [step.source_schema, source_name(arrow.source_table)]))
            message = f"no earlier stage produces {name}.{did_you_mean(name, tables)}"
        problems.append(arrow.place.problem(message))
    if problems:
        raise Refused(*problems)
    return replace(mapping, arrows=tuple(arrows))


def _find_source(written: str, schema: str | None, tables: list[str]) -> list[str]:
    """The tables that a source's name could mean. In `tables`, `ehr.*` stands for any table of `ehr`."""
    known = {table.lower(): table for table in tables}
    name = own_name(source_name(written))
    full_names = []
    if "." in name:
        full_names.append(name)
    if schema is not None:
        full_names.append(f"{schema}.{name}".lower())
    for full in full_names:
        if full in known or f"{split_name(full)[0]}.*" in known:
            return [known.get(full, full)]
    if schema or "." in name:
        return []
    if named := [table for lowered, table in known.items() if split_name(lowered)[1] == name]:
        return named
    wildcards = [table for table in tables if table.endswith(".*") and table != "vocab.*"]
    return [wildcard.removesuffix("*") + name for wildcard in wildcards]


def _step_tasks(parsed: Mapping[str, _ParsedStep], omop: OmopSettings) -> list[Task]:
    """Works out how the steps depend on each other, and makes their tasks in running order."""
    names = sorted(parsed, key=lambda name: (parsed[name].sources.step.order, name))
    arrows = {name: parsed[name].mapping.arrows for name in names}
    enabled = {name: arrows[name] for name in names if parsed[name].sources.step.enabled}
    rivals = find_rivals(enabled, omop.version)
    dependencies = {name: Dependencies.of(arrows[name], rivals) for name in names}
    every_arrow = [arrow for name in names for arrow in arrows[name]]
    _require_producers(every_arrow)
    require_filled(every_arrow, omop.version)
    try:
        order = put_in_order(dependencies, may_feed_itself=True)
    except Cycle as cycle:
        links = "; ".join(f"{consumer} needs {what} from {producer}" for consumer, what, producer in cycle.links)
        first = parsed[cycle.links[0][0]]
        raise Refused(Problem(f"these steps form a cycle: {links}", _main_path(first.sources))) from None

    mapped_sequences = _mapped_sequences(every_arrow)
    lookups = {name: step.sources.lookups for name, step in parsed.items() if step.sources.lookups}
    tasks = []
    for name in order.nodes:
        step = parsed[name]
        after = order.after[name]
        plan = WiredStep(
            sources=step.sources,
            mapping=step.mapping,
            arrows=_order_arrows(step.mapping.arrows, rivals),
            rivals=rivals,
            lookups=lookups,
            after=after,
            mapped_sequences=mapped_sequences,
            complete_tables=_filled_only_by({name, *after}, dependencies),
            queried_tables=frozenset().union(*(each.reads for each in dependencies.values())),
        )
        tasks.append(_step_task(name, plan, parsed, omop))
    return tasks


def _filled_only_by(steps: Collection[str], dependencies: Mapping[str, Dependencies]) -> frozenset[str]:
    by_these = {table for step in steps for table in dependencies[step].fills}
    by_others = {table for step, each in dependencies.items() if step not in steps for table in each.fills}
    return frozenset(by_these - by_others)


def _step_task(name: str, plan: WiredStep, parsed: Mapping[str, _ParsedStep], omop: OmopSettings) -> Task:
    step = Step(**dict(plan.sources.step), omop=omop, plan=plan)
    rules = [rule for arrow in plan.arrows for rule in arrow.rules]
    rules += rival_rules(plan.arrows, plan.rivals)
    tables = {arrow.source_table for arrow in plan.arrows if arrow.source_table}
    functions = {call for script in step.scripts() for call in script.calls}
    for rule in rules:
        tables.update(rule.expression.tables)
        functions.update(rule.expression.functions)

    # The step's rows depend on these as well as on its own files, so they go into its digest.
    mapped_sequences = plan.mapped_sequences.intersection(plan.mapping.names(Function.STORE_SEQUENCE))
    wiring = (sorted(plan.after), sorted(mapped_sequences), plan.sees_all_persons, sorted(tables))
    rivals = [parsed[rival.step] for arrow in plan.arrows for rival in plan.rivals.get(arrow, ())]
    shape = (omop.version, repr(wiring))
    reads = [Read(table) for table in sorted(tables)]
    for script in step.scripts():
        reads += reads_of_other_stages(script)
    return Task(
        "omop",
        name,
        _main_path(plan.sources),
        step,
        digest_of(parsed[name].digest, *shape, *(rival.digest for rival in rivals)),
        produces=(f"{pieces_schema(name)}.*",),
        reads=() if plan.mapping.needs_rule else tuple(reads),
        after=(VOCABULARY, f"omop/{PRE}", *(f"omop/{other}" for other in plan.after)),
        calls=frozenset(functions),
        files_digest=digest_of(parsed[name].files_digest, *shape, *(rival.files_digest for rival in rivals)),
    )


def _mapped_sequences(arrows: list[Arrow]) -> frozenset[str]:
    """The sequences that feed an index map."""
    names: set[str] = set()
    for arrow in arrows:
        for rule in arrow.fields.values():
            if rule.is_call_of(Function.STORE_INDEX_MAP):
                names.update(call.name().lower() for call in rule.expression.calls(Function.STORE_SEQUENCE))
    return frozenset(names)


def _main_path(sources: StepSources) -> str:
    """The file in which a problem with the whole step is reported."""
    if sources.design_path and not sources.step_text:
        return sources.design_path
    if sources.sql_files and not sources.step_text:
        return sources.sql_files[0].path
    return sources.step_path


def _require_producers(arrows: list[Arrow]) -> None:
    produced = {name for arrow in arrows for name in arrow.names(Function.STORE_INDEX_MAP)}
    readers: dict[str, Rule] = {}
    for arrow in reversed(arrows):  # so that the first arrow to read a map is the one reported
        for rule in arrow.rules:
            for call in rule.expression.calls(Function.GET_ID):
                readers[call.name().lower()] = rule
    problems = [
        rule.place.problem(f'no step produces the index map "{name}".{did_you_mean(name, produced)}')
        for name, rule in readers.items()
        if name not in produced
    ]
    if problems:
        raise Refused(*problems)


def _order_arrows(arrows: tuple[Arrow, ...], rivals: Mapping[Arrow, list[Rival]]) -> tuple[Arrow, ...]:
    dependencies = {arrow: Dependencies.of([arrow], rivals) for arrow in arrows}
    try:
        return tuple(put_in_order(dependencies, may_feed_itself=False).nodes)
    except Cycle as cycle:
        links = "; ".join(f"{a.place.label} needs {what} from {b.place.label}" for a, what, b in cycle.links)
        raise Refused(cycle.links[0][0].place.problem(f"its arrows form a cycle: {links}")) from None
