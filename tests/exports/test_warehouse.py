"""Tables from dbt models give the same package as tables from a replica."""

import shutil

import pytest
from google.auth.credentials import AnonymousCredentials
from google.cloud import bigquery

from shared.servers.daemons import LOOPBACK, Daemon, free_port, is_listening
from tests.exports.studies import APPENDED, EHR, MERGED
from tests.harness import REPOSITORY, client_with

pytestmark = pytest.mark.slow
TOOLS = REPOSITORY / ".venv"
MODELS = {"person": "research_person", "condition": "research_condition", "smoking": "smoking_answers"}


def use_dbt(studies, url, adapter, **options):
    project = shutil.copytree(REPOSITORY / "examples" / "dbt", studies.scratch / "dbt")
    warehouse = studies.connect(url, "warehouse", dbt=str(TOOLS / adapter / "bin" / "dbt"), **options)
    studies.extract(dbt={"project": studies.connect(project, "dbt"), "connection": warehouse})
    return project


def test_dbt_on_postgres_gives_the_same_package_and_a_failed_dbt_test_gives_none(studies, database, stack):
    database.execute(f"create schema ehr; set search_path = ehr; {EHR}")
    project = use_dbt(studies, database.url, "dbt-postgres")
    before, record = sorted(project.rglob("*")), {"imaging": True, "forms": [MERGED, APPENDED]}

    from_replica = studies.delivered(**record)
    mixed = studies.delivered(models=MODELS, **record)

    assert mixed.data == from_replica.data
    assert mixed.files["data_dictionary.csv"] == from_replica.files["data_dictionary.csv"]
    assert mixed.export.counts.extracted == {
        "imaging": 3,
        "smoking_form": 1,
        "model research_person": 2,
        "model research_condition": 4,
        "model smoking_answers": 1,
    }
    assert sorted(project.rglob("*")) == before

    database.execute(
        "alter table ehr.patients drop constraint patients_pkey; insert into ehr.patients table ehr.patients"
    )
    failed = studies.export(models=MODELS, **record)
    assert (failed.state, failed.key) == ("failed", None)
    assert "dbt build failed at test.research.unique_research_person_person_id" in failed.message
    evidence = client_with(stack, "viewer", phi=True).get(f"/runs/{failed.id}/evidence/export_extract/pilot")
    assert "Got 3 results" in evidence["error"]


@pytest.fixture
def emulator(tmp_path):
    port, daemon = free_port(), Daemon("bigquery", tmp_path)
    program = TOOLS / "bigquery-emulator" / "bin" / "crucible"
    daemon.start([program, "serve", "--dialect", "bigquery", "--host", LOOPBACK, "--port", str(port)], {})
    try:
        daemon.wait_until(lambda: is_listening(port))
        yield f"http://{LOOPBACK}:{port}"
    finally:
        daemon.stop()


def test_dbt_on_bigquery_gives_the_same_package_with_no_replica(studies, emulator):
    client = bigquery.Client("hospital", AnonymousCredentials(), client_options={"api_endpoint": emulator})
    client.create_dataset("ehr")
    for statement in EHR.split(";")[:6]:
        for postgres, google in {
            " text": " string",
            " primary key": "",
            "table ": "table ehr.",
            "into ": "into ehr.",
        }.items():
            statement = statement.replace(postgres, google)
        client.query(statement).result()
    from_replica = studies.delivered(forms=[MERGED])
    use_dbt(studies, "bigquery://hospital", "dbt-bigquery", endpoint=emulator, credentials="anonymous")

    from_warehouse = studies.delivered(models=MODELS, forms=[MERGED])

    assert from_warehouse.data == from_replica.data
    assert from_warehouse.export.tasks[0].message == "The warehouse holds every table, so no replica was made."
