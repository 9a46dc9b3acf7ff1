"""A pipeline's files while they are being read.

Each reader takes its own files out of the `Folder`, and records their problems there. A file that
is left at the end belongs to no reader, and is reported instead of being silently ignored.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from difflib import SequenceMatcher
from fnmatch import fnmatchcase
from functools import lru_cache
from pathlib import PurePosixPath
from typing import TypeVar

from shared.base.problems import Problem, Refused, did_you_mean
from shared.definitions.documents import Definition, decode, read_document
from shared.definitions.limits import MAX_FILE_BYTES, MAX_FILES, MAX_TASKS
from shared.definitions.values import check_identifier
from shared.runs.stages import STAGES

Files = Mapping[str, bytes]
D = TypeVar("D", bound=Definition)
YAML = (".yml", ".yaml")
FOLDERS = (
    "acquisition",
    "lookups",
    "transformers",
    "data_elements",
    "omop",
    "populations",
    "care_gaps",
    "risk_models",
    "measures",
    "reports",
    "alerts",
    "functions",
    "tests",
    "subsamples",
    "extracts",
    "studies",
)
"""Those that a pipeline is read from."""
REPORTS = "reports/"
"""Teams keep much else in a folder of this name, or of one like it. So only its SQL files are the pipeline's."""
_PIPELINE_SUFFIXES = (".sql", ".csv", ".tsv", *YAML)
_TOOLS_YAML = ("*compose*", "mkdocs", "environment", "*-pipelines", "cloudbuild", "buildspec", "taskfile", "codecov")


def is_outside_pipeline(path: str) -> bool:
    """Whether a file in a pipeline's folder belongs to the rest of the team's project, as a Makefile does.

    A misspelt task folder does not, nor loose SQL, which may be a misplaced task. Those are left to be reported.
    """
    first, slash, _ = path.lower().partition("/")
    if is_ignored(path):
        return True
    if path.startswith(REPORTS):
        return not path.lower().endswith(".sql")
    if slash:
        return not _is_meant_for_tasks(first)
    stem = PurePosixPath(first).stem
    is_for_a_tool = first.endswith(YAML) and any(fnmatchcase(stem, pattern) for pattern in _TOOLS_YAML)
    return is_for_a_tool or not first.endswith(_PIPELINE_SUFFIXES)


@lru_cache
def _is_meant_for_tasks(folder: str) -> bool:
    """Whether a name is one of `FOLDERS`, or nearly so. A slip seldom changes the first letter."""
    return any(
        sorted(folder) == sorted(known)
        or SequenceMatcher(None, folder, known).ratio() >= (0.7 if folder[:1] == known[0] else 0.85)
        for known in (*FOLDERS, "study")
        if f"{known}/" != REPORTS
    )


def is_ignored(path: str) -> bool:
    """Whether a file is never read, wherever it lies: a README, a hidden file, or a spreadsheet's lock file."""
    parts = PurePosixPath(path)
    is_readme = parts.stem.lower() == "readme" and parts.suffix.lower() in ("", ".md", ".rst", ".txt")
    return is_readme or any(part.startswith((".", "~$")) for part in parts.parts)


def check_task_count(count: int) -> None:
    if count > MAX_TASKS:
        raise Refused(f"A pipeline may have at most {MAX_TASKS:,} tasks.")


def check_files(files: Files) -> None:
    """Refuses what no reader should be given: too much, or a path that could leave the folder."""
    if len(files) > MAX_FILES:
        raise Refused(f"A pipeline may have at most {MAX_FILES:,} files.")
    # Each SQL file in a stage's folder is a task, so most excess is found here, before anything is parsed.
    sql_tasks = [path for path in files if path.partition("/")[0] in STAGES and path.endswith(".sql")]
    check_task_count(len(sql_tasks))
    for path, content in files.items():
        if not _is_safe_path(path):
            raise Refused(f"{path[:100]!r} is not a path inside a pipeline's folder.")
        if len(content) > MAX_FILE_BYTES:
            raise Refused(Problem(f"a file may be at most {MAX_FILE_BYTES // 2**20} MB", path))


def _is_safe_path(path: str) -> bool:
    if "\\" in path or not path.isprintable() or len(path) > 500:
        return False
    return all(part not in ("", ".", "..") for part in path.split("/"))


@dataclass(frozen=True)
class File:
    path: str
    content: bytes

    @property
    def name(self) -> str:
        try:
            return check_identifier(PurePosixPath(self.path).stem)
        except ValueError as error:
            raise Refused(Problem(str(error), self.path)) from None

    @property
    def text(self) -> str:
        return decode(self.path, self.content)

    def read(self, model: type[D]) -> D:
        return read_document(model, self.path, self.text)


class Folder:
    def __init__(self, files: Files) -> None:
        check_files(files)
        self._unread = {path: files[path] for path in sorted(files) if not is_outside_pipeline(path)}
        self.paths = files.keys()
        self._suffixes: dict[str, list[str]] = {}
        self.problems: list[Problem] = []

    def take(self, folder: str, *suffixes: str) -> list[File]:
        """Takes out the files at any depth below `folder`. If `suffixes` are given, only those that end in one."""
        if folder not in FOLDERS:
            raise ValueError(f"{folder}/ is not in FOLDERS, so its files would be left alone")
        self._suffixes.setdefault(folder, []).extend(suffixes)
        paths = [
            path
            for path in self._unread
            if path.startswith(f"{folder}/") and (not suffixes or path.lower().endswith(suffixes))
        ]
        return [File(path, self._unread.pop(path)) for path in paths]

    def take_one(self, *paths: str) -> File | None:
        """Takes out the first of these paths that exists."""
        for path in paths:
            if path in self._unread:
                return File(path, self._unread.pop(path))
        return None

    def documents(self, folder: str, model: type[D]) -> dict[str, D]:
        """Takes out and reads every YAML file in `folder`, keyed by its name without the suffix."""
        found: dict[str, D] = {}
        for file in self.take(folder, *YAML):
            with self.collecting():
                if file.name in found:
                    raise Refused(Problem(f'another file in {folder}/ is also named "{file.name}"', file.path))
                found[file.name] = file.read(model)
        return found

    @contextmanager
    def collecting(self) -> Iterator[None]:
        """Notes a refusal and goes on, so that one save reports every file that is wrong."""
        try:
            yield
        except Refused as refused:
            self.problems += refused.problems

    def finish(self) -> None:
        """Refuses if anything was wrong, or if a file is left that nothing read."""
        for path in self._unread:
            folder, slash, _ = path.partition("/")
            if slash and folder in self._suffixes:
                message = f"files in {folder}/ end in {' or '.join(self._suffixes[folder])}"
            elif slash:
                hint = did_you_mean(folder, FOLDERS)
                message = f"this file fits no folder.{hint} If it is no task, give {folder}/ a name less like that."
            else:
                message = (
                    f"this file fits no folder. Tasks go in {', '.join(FOLDERS)}; other files in any other folder."
                )
            self.problems.append(Problem(message, path, 1))
        if self.problems:
            raise Refused(*self.problems)
