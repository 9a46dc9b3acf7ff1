"""Files, from a folder or a bucket into the warehouse."""

import csv
import io
import json
import random
import uuid
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import pyarrow
import pyarrow.parquet
import pytest

from shared.base.connections import Connection
from shared.base.faults import Transient
from shared.base.problems import Refused
from shared.sources.files.names import path_matches
from shared.sources.files.reader import open_files
from shared.sources.plans import AcquisitionPlan
from shared.tabular import text
from tests.acquisition.tabular import parquet, read, workbook
from tests.buckets import bucket  # noqa: F401
from tests.harness import PUBLIC, needs_public_files


@needs_public_files
def test_every_case_gives_its_result(plan):
    folder = PUBLIC / "cases/files"
    expected = json.loads((folder / "expected.json").read_bytes())
    settings = "exclude_tables: [refuse_*]\ntables: {'*': {}, western: {file: '*1252.csv', encoding: cp1252}}"
    ehr = plan(folder, settings).run()

    assert len(ehr.base) == len([*folder.glob("*sv*")]) - 2
    for table in (name.removeprefix("ehr.") for name in ehr.base):
        assert ehr.texts(table) == (expected[:2] if table == "western" else expected)
    for table, message in {
        "refuse_windows_1252": ":2: this line is not UTF-8. Save the file as UTF-8, or give its `encoding`",
        "refuse_extra_field": ":3: this line has 5 fields and the header has 4",
        "refuse_unclosed_quote": ":3: a quote opened on this line never closes",
    }.items():
        assert str(plan(folder, f"tables: {{{table}: }}").failure()).startswith(f"{table}.csv{message}")


@needs_public_files
@pytest.mark.parametrize("name", ["synthea27", "synthea109", "synthea1120"])
def test_every_public_folder_loads_with_the_row_count_of_its_files(plan, name):
    folder = PUBLIC / "data" / name / "raw"
    ehr = plan(folder, "tables: {'*': {}, providers: {encoding: cp1252}}" if name == "synthea1120" else "").run()

    assert {name: table.rows for name, table in ehr.base.items()} == {
        f"ehr.{path.stem}": len(list(csv.DictReader(io.StringIO(path.read_text("latin-1")))))
        for path in folder.iterdir()
    }


def test_rows_reach_postgresql_as_the_reader_parsed_them(file_plan, monkeypatch):
    monkeypatch.setattr(text, "_BLOCK", 100)  # so that many rows straddle two blocks
    dice, files = random.Random(7), {}
    fields = ["", '""', "a", " ", "\\.", "\\N", "x", '"a,""b""\n\\.\n"', 'é"', '"\r\n"', "\t", "Total", "a\\"]
    for width in (1, 2, 3):
        lines = [",".join(dice.choices(fields, k=width)) + dice.choice(["\n", "\r\n", ",\n"]) for _ in range(5000)]
        files[f"t{width}.csv"] = (",".join("xyz"[:width]) + "\n" + "".join(lines)).encode()
    ehr = file_plan(
        files, "tables: {'*': {header_line: 1, delimiter: ',', total_rows: skip, note_rows: keep, quoted: true}}"
    ).run()

    for path, content in files.items():
        _, rows = read(content, header_line=1, delimiter=",", total_rows="skip", note_rows="keep", quoted=True)
        assert sorted(map(list, ehr.rows(path[:2])), key=str) == sorted(rows, key=str)
        assert ehr.result(path[:2])["rows"] + sum(ehr.result(path[:2])["counts"].values()) == 5000


def test_several_files_are_matched_by_column_name_in_a_folder_or_a_bucket(file_plan, plan, bucket, tmp_path):  # noqa: F811
    files = {
        "2024/Visits_a.CSV": "patient_id,cost,on,ssn\n1,1.5,2024-01-31,9\n",
        "2024/visits_b.tsv": "Visits\nON\tSSN\tPatient ID\tCost\troom\n\n31/01/2024\t9\t2\t1,234.5\t00\0007\n",
        "2025/x/visits_c.xlsx": workbook(a=[["cost", "patient_id", "on"], [1.234, 3, date(2024, 1, 31)]]),
        "2025/visits_d.parquet": parquet(Patient_Id=[4], cost=[0.5], on=[date(2024, 1, 31)]),
        "2025/~$visits_c.xlsx": "a lock file",
        "2025/other.csv": "x\n1\n",
    }
    settings = """
        tables:
          visits: {file: "**/*visits_*", exclude_columns: ssn, columns: {patient_id: int, cost: numeric, on: date}}
    """
    from_folder = file_plan(files, settings)
    for path in files:
        bucket.storage.create(path, tmp_path / path)

    for ehr in (from_folder.run(), plan(bucket.url, settings, **bucket.options).run()):
        assert ehr.rows("visits") == [
            (id, Decimal(cost), date(2024, 1, 31), room)
            for id, cost, room in [(1, "1.5", None), (2, "1234.5", "007"), (3, "1.234", None), (4, "0.5", None)]
        ]
        assert ehr.result("visits")["files"] == 4
        assert ehr.result("visits")["counts"] == {"title_lines": 1, "blank_rows": 3, "nul_characters": 1}
        assert '"room" is NULL in the rows of 3 of its files' in ehr.outcome.warnings[0]


def test_parquet_types_arrive_faithfully(file_plan):
    moment = datetime(2025, 1, 1, 12, tzinfo=UTC)
    columns = {
        "huge": (2**64 - 1, pyarrow.uint64(), "numeric(20,0)", str(2**64 - 1)),
        "exact": (Decimal("0.00000010"), pyarrow.decimal128(30, 8), "numeric(30,8)", "0.00000010"),
        "x": (0.1 + 0.2, pyarrow.float64(), "double precision", "0.30000000000000004"),
        "zoned": (moment, pyarrow.timestamp("ns", "Asia/Tokyo"), "timestamp with time zone", "2025-01-01 12:00:00+00"),
        "took": (timedelta(hours=1), pyarrow.duration("s"), "interval", "01:00:00"),
        "raw": (b"\0\xff", pyarrow.binary(), "bytea", "\\x00ff"),
        "id": (uuid.UUID(int=1).bytes, pyarrow.uuid(), "uuid", str(uuid.UUID(int=1))),
        "codes": (["007"], pyarrow.list_(pyarrow.string()), "jsonb", '["007"]'),
        "kind": ("a", pyarrow.dictionary(pyarrow.int8(), pyarrow.string()), "text", "a"),
        "blank": ("", pyarrow.string(), "text", ""),
        "ok": (None, pyarrow.bool_(), "boolean", None),
    }
    ehr = file_plan(
        {"t.parquet": parquet(**{name: pyarrow.array([each[0]], each[1]) for name, each in columns.items()})}
    )

    assert ehr.run().types("t") == {name: each[2] for name, each in columns.items()}
    assert ehr.texts("t") == [{name: each[3] for name, each in columns.items()}]


def test_settings_decide_types_nulls_and_rows(file_plan):
    ehr = file_plan(
        {"t.csv": "id;at;dose;ok\n1;01.02.2024 09:00;1.234,5; yes\n2;NA; ;NA\n3;2024-01-01;1;no\n"},
        """
        tables:
          t: {date_order: dmy, decimal: ",", nulls: [NA], where: ok is not false,
              columns: {at: timestamptz, dose: numeric, ok: boolean}}
        """,
        zone="Europe/Berlin",
    ).run()

    assert ehr.rows("t") == [
        ("1", datetime(2024, 2, 1, 8, tzinfo=UTC), Decimal("1234.5"), True),
        ("2", None, None, None),
    ]
    assert (ehr.result("t")["rows"], ehr.result("t")["counts"]) == (2, {"filtered_rows": 1})


@pytest.mark.parametrize(
    ("value", "words"),
    [("1987-02-30", "does not fit date"), ("01/02/1987", "`date_order`"), ("Zebulon 1987", "not a date")],
)
def test_a_value_that_does_not_fit_is_placed_and_not_quoted(file_plan, value, words):
    content = 'A title\n\nnote,born\n"a\nb",2000-01-01\n\nc,1 Jan 2000\n' + "d,2000-01-01\n" * 30_000 + f"e,{value}\n"
    failure = file_plan({"t.csv": content, "u.csv": "a\n"}, "tables: {t: {columns: {born: date}}, u: }").failure()

    assert str(failure).startswith('t.csv:30008: the column "born"')
    assert words in str(failure)
    assert "1987" not in str(failure)
    assert failure.details["tables"]["ehr.t"] == {"state": "failed"}


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ("tables: {visit: }", 'no table "visit". Did you mean "visits"'),
        ("tables: {v: {file: x*.csv}}", 'no file "x*.csv"'),
        ("tables: {lab_*: }", 'fits "lab_*"'),
        ("tables: {visits: {columns: {id: text, patent: text}}}", 'visits.csv has no column "patent"'),
        ("tables: {visits: {columns: {patent: text}}}", 'Is the header missing? Did you mean "patient"?'),
        ("tables: {twice: }", "Both twice.csv and twice.tsv"),
        ("tables: {visits: {key: id, incremental: {cursor: id}}}", "cannot be `incremental`"),
    ],
)
def test_a_plan_that_does_not_fit_its_files_says_how(file_plan, settings, words):
    files = {"visits.csv": "id,patient\n", "twice.csv": "a\n", "twice.tsv": "a\n"}

    assert words in str(file_plan(files, settings).failure())


def test_a_file_that_no_table_takes_is_mentioned(file_plan):
    ehr = file_plan({"a.csv": "a\n1\n", "b.xls": "", "README.md": "", ".DS_Store": ""}).run()

    assert [each.partition(",")[0] for each in ehr.outcome.warnings] == ["file #2 was not read"]


async def test_a_file_that_grows_while_it_is_read_is_read_again(tmp_path):
    (tmp_path / "t.csv").write_text("a\n1\n")
    with pytest.raises(Transient, match="changed while"):
        async with open_files(Connection(url=str(tmp_path)), AcquisitionPlan(connection="ehr")):
            (tmp_path / "t.csv").write_text("a\n1\n2\n")


@pytest.mark.parametrize(
    ("suffix", "content", "settings"),
    [
        ("csv", "id\n{}\n", "tables: {patient: {file: drop/*}}"),
        ("ndjson", '{{"resourceType": "Patient", "id": "{}"}}', "format: fhir\nfiles: drop/*"),
    ],
)
def test_a_pattern_ignores_the_case_of_its_first_folder_too(file_plan, suffix, content, settings):
    files = {f"{path}.{suffix}": content.format(id) for id, path in enumerate(["Drop/a", "drop/b", "dropped/c"])}

    assert file_plan(files, settings).run().rows("patient", "id") == [("0",), ("1",)]


@pytest.mark.parametrize("settings", ["", "tables: {patients: {}, visits: {}, 'lab*': {}}"])
def test_connecting_the_folder_above_the_files_is_said_once(file_plan, settings):
    files = {"Zebulon/patients.csv": "id\n1\n", "Zebulon/visits.csv": "id\n1\n", "README.md": "Our export"}

    (line,) = str(file_plan(files, settings).failure()).splitlines()

    assert "the connection's folder holds no file that can be read, but it has 1 folder" in line
    assert "Zebulon" not in line


def test_a_star_stays_within_a_name():
    assert path_matches("2025/A.csv", "*/a.*")
    assert not path_matches("old/a.csv", "*.csv")
    assert not path_matches("a.csv", "*/a.csv")


def test_lookups_and_several_plans_feed_one_pipeline(project):
    project.source_files({"visits.csv": "id,code\n1,007\n"}, plan="codes", settings="schedule: '0 2 1 1 *'")
    project.source_files({"labs.csv": "visit\n1\n"}, plan="lab", settings="schedule: '0 3 1 1 *'")
    project.write(
        {
            "lookups/codes.csv": "Code;Label\r\n007;Café\r\n".encode("cp1252"),
            "transformers/named.sql": "select label from codes.visits join lookups.codes using (code), lab.labs",
        }
    )
    with pytest.raises(Refused, match=r"lookups/codes\.csv:2: this line is not UTF-8"):
        project.apply()
    project.write({"lookups/codes.yml": "encoding: cp1252"}).run().succeeded()

    assert project.rows("table custom.named") == [("Café",)]
    assert set(project.run(select=["acquisition/lab"]).succeeded().states) == {"acquisition/lab", "transformers/named"}
