"""What is extracted equals the source, or is refused."""

import random
from datetime import UTC, date, datetime
from decimal import Decimal

import asyncpg
import pytest

from services.export.duckdb_engine import explain_errors, open_engine, scan
from services.export.part_results import StagedFile
from services.export.readers.snapshot import open_snapshot
from shared.base.postgres import connect, open_session
from shared.base.problems import Refused
from shared.exports.extracts import ExtractTable
from shared.runs.outcome import TaskFailed
from tests.harness import Database

ZONE = "America/New_York"


async def staged(url, folder, query, relation="t", cohort=(), restricted=False, **table):
    """Copies a table, and gives the rows of a DuckDB query over it."""
    settings = ExtractTable(**(table if "patient_key" in table else table | {"reference": True}))
    async with open_snapshot(url, [relation], ZONE, is_replica=False, restricted=restricted) as snapshot:
        rows, columns = await snapshot.copy(relation, settings, cohort, folder / "t.csv")
    file = StagedFile(path="t.csv", rows=rows, columns=tuple(columns.items()))
    async with open_engine(folder / "spill", 256, "UTC") as engine:
        with explain_errors("the query"):
            await engine.rows(f"create view t as from {scan(file, folder / 't.csv')}")
            await engine.rows(f"create table result as {query}")
            return await engine.rows("from result")


async def test_no_setting_of_the_database_changes_a_value(database, tmp_path):
    name = database.value("select current_database()")
    settings = "extra_float_digits = -10", "datestyle = 'SQL, DMY'", "bytea_output = escape", "intervalstyle = iso_8601"
    database.execute("; ".join(f"alter database {name} set {each}" for each in settings))
    database.execute(r"""
        create table t as select 0.1::float8 + 0.2::float8 as a, date '2020-03-04' as b, '\x00ff'::bytea as c,
            interval '1 day 2 hours' as d, 1234.5::money as e, E'one\r\n"two"\n\\.\n' as f, '' as g, null::text as h,
            timestamptz '0001-01-01 00:00Z' as i, timestamptz '1880-01-01 00:00Z' as j, date '0044-03-15 BC' as k,
            date 'infinity' as l, 'NaN'::numeric as m, '-Infinity'::float8 as n,
            12345678901234567890.12::numeric(22, 2) as o
    """)

    as_text = "i::varchar as i, j::varchar as j, k - date '0001-01-01' as k, isinf(l) as l, isnan(m) as m"
    [row] = await staged(database.url, tmp_path, f"select * replace ({as_text}) from t")

    days_bc = database.value("select k - date '0001-01-01' from t")
    assert row == (
        *(0.1 + 0.2, date(2020, 3, 4), r"\x00ff", "1 day 02:00:00", 1234.5, 'one\r\n"two"\n\\.\n', "", None),
        *("0001-01-01 00:00:00+00", "1880-01-01 00:00:00+00", days_bc),
        *(True, True, float("-inf"), Decimal("12345678901234567890.12")),
    )


async def test_any_number_or_moment_arrives_equal_or_is_refused(database, tmp_path):
    draw = random.Random(15)
    numbers = [Decimal(draw.randrange(10 ** draw.randint(1, 22))).scaleb(draw.randint(-30, 10)) for _ in range(300)]
    numbers += [Decimal(each) for each in ("1e400", "1e-400", "9007199254740993", "1.50000000000000000000")]
    moments = [draw.randrange(-(10**16), 10**17) for _ in numbers]
    database.execute("create table t (id int, number numeric, moment timestamptz)")
    moment = "timestamptz 'epoch' + ({} || ' microseconds')::interval".format
    database.execute(
        "insert into t values " + ", ".join(f"({id}, {each}, {moment(moments[id])})" for id, each in enumerate(numbers))
    )
    fitting = [id for id, each in enumerate(numbers) if Decimal(repr(float(each))) == each]
    unfit = sorted(set(range(len(numbers))) - set(fitting))

    query = "select number, epoch_us(moment) from t order by id"
    found = await staged(database.url, tmp_path, query, cohort=map(str, fitting), patient_key="id")

    assert [(Decimal(repr(number)), moment) for number, moment in found] == [
        (numbers[id], moments[id]) for id in fitting
    ]
    for id in unfit[-6:]:
        with pytest.raises(TaskFailed, match=r'"number" has a number with more digits.*`as_text`') as refused:
            await staged(database.url, tmp_path, query, cohort=[str(id)], patient_key="id")
        assert not any(character.isdigit() for character in str(refused.value).replace("64-bit", ""))
    assert datetime.fromtimestamp(min(moments) / 10**6, UTC).year < 1883  # before the zone had whole hours


async def test_a_number_that_does_not_fit_stops_only_a_query_that_uses_it_as_it_is(database, tmp_path):
    database.execute("create table t as select 1 as id, 70 / 2.89 as bmi, 'NaN'::numeric(5, 2) as dose")

    assert await staged(database.url, tmp_path, "select id from t") == [(1,)]
    with pytest.raises(TaskFailed, match='"dose" has NaN'):
        await staged(database.url, tmp_path, "select dose from t")
    assert await staged(database.url, tmp_path, "select bmi from t", as_text=["bmi"]) == [("24.2214532871972318",)]
    floats = await staged(database.url, tmp_path, "select bmi, isnan(dose) from t", as_float=["bmi", "dose"])
    assert floats == [(24.2214532871972318, True)]


async def test_rows_under_another_spelling_of_a_key_are_not_lost(database, tmp_path):
    database.execute("""
        create extension citext;
        create table t (name citext, number float8);
        insert into t values ('ann', 1e15), ('ANN', 1e15), ('bob', 2)
    """)

    for key, id in (("name", "Ann"), ("number", "1000000000000000")):
        assert await staged(database.url, tmp_path, "select count(*) from t", cohort=[id], patient_key=key) == [(2,)]


async def test_row_level_security_is_refused_even_behind_a_view(primary, tmp_path):
    owner = Database(primary.url(database="ehr"))
    owner.execute("""
        create schema guarded; create table guarded.t as select generate_series(1, 3) as id;
        alter table guarded.t enable row level security; create policy first on guarded.t using (id = 1);
        create view guarded.v with (security_invoker) as table guarded.t;
        grant usage on schema guarded to reader; grant select on guarded.t, guarded.v to reader
    """)

    for relation in ("guarded.t", "guarded.v"):
        with pytest.raises(TaskFailed, match=r"row-level security.*BYPASSRLS"):
            await staged(primary.url("reader", "ehr"), tmp_path, "from t", relation)
        assert await staged(primary.url("reader", "ehr"), tmp_path, "from t", relation, restricted=True) == [(1,)]


async def test_parameters_for_libpq_in_a_url_do_not_stop_a_read(database, tmp_path):
    database.execute("create table t as select 1 as id")
    url = f"{database.url}?connect_timeout=5&keepalives=1&keepalives_idle=30&tcp_user_timeout=1000&gssencmode=disable"

    assert await staged(url, tmp_path, "from t") == [(1,)]


@pytest.mark.parametrize("parameter", ["gssencmode=require", "channel_binding=require", "hostaddr=127.0.0.1"])
async def test_a_parameter_for_libpq_that_cannot_be_honoured_is_refused_by_name(database, parameter):
    with pytest.raises(Refused, match=parameter.partition("=")[0]):
        await open_session(f"{database.url}?{parameter}")


@pytest.mark.parametrize(
    ("parameter", "name"),
    [
        ("sslmod=disable", "sslmod"),
        ("options=-cwork_mme%3D1", "work_mme"),
        ("work_mem=lots", "work_mem"),
        ("sslmode=disabel", "sslmode"),
        ("ssl=true", "ssl"),
        ("ssl-mode=require", "ssl-mode"),
        ("timezone=Mars", "timezone"),
    ],
)
async def test_a_misspelt_parameter_in_a_url_is_refused_by_name(database, parameter, name):
    with pytest.raises(Refused, match=f"has {name}, whose name or value"):
        await open_session(f"{database.url}?{parameter}")


@pytest.mark.parametrize("query", ["work_mem=4MB?password=hunter2", "work_mem=hunter2", "password:hunter2=="])
async def test_a_refused_parameter_does_not_show_a_password_that_has_slipped_into_it(database, query):
    with pytest.raises(Exception) as raised:
        await open_session(f"{database.url}?{query}")

    assert raised.type is Refused
    assert "hunter" not in str(raised.value)


def test_a_package_rounds_no_decimal_and_parquet_takes_no_infinite_date(studies):
    studies.ehr.execute("""
        alter table patients add dose numeric(30, 20) default 0.1;
        update patients set deathdate = 'infinity'
    """)
    studies.extract(research={"person": "select id as person_id, dose, deathdate as death_date from patients"})
    assert studies.delivered(privacy="identified").values("person", "dose death_date") == [("0.1", "infinity")] * 2

    studies.ehr.execute("update patients set dose = 0.10000000000000000001")
    message = studies.refused(privacy="identified", format="parquet")

    assert "dose has values that are not of its type (2 rows)" in message
    assert "death_date is infinite, which Parquet cannot hold" in message


async def test_a_urls_connect_timeout_is_how_long_a_connection_is_waited_for(database, monkeypatch):
    real, waits = asyncpg.connect, []
    monkeypatch.setattr(asyncpg, "connect", lambda dsn, timeout: waits.append(timeout) or real(dsn, timeout=timeout))

    async with connect(f"{database.url}?connect_timeout=90"), connect(database.url):
        assert waits == [90, 30]
