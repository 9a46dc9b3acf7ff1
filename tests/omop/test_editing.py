"""Steps as the API and the command line manage them."""

import json

import pytest

from nightrounds.demo.omop_design import Drawn, draw
from shared.base.problems import Conflict, Refused
from shared.pipeline.loading import load_pipeline
from tests.harness import client_with
from tests.omop.clinic import PEOPLE
from tests.omop.test_files import gzip_bomb, scan_report

DEATHS = Drawn(
    "patients.csv",
    "death",
    [("id", "person_id", "GetCDMTableId(@person, id)"), ("died", "death_date", "The day, from the certificate")],
)


@pytest.fixture
def omop(project):
    project.source_files({"patients.csv": "id\na\n"})
    project.write({"pipeline.yml": f"name: {project.name}  # ours\n"}).apply()
    project.client.send("PATCH", f"{project.path}/omop", {"version": "5.4"})
    project.client.send("PUT", f"{project.path}/files/omop/people/step.yml", content=PEOPLE)
    return lambda method, path="", body=None, **options: project.client.send(
        method, f"{project.path}/omop{path}", body, **options
    ).json()


def test_steps_are_created_renamed_reordered_and_deleted(project, omop):
    def names():
        return [step["name"] for step in omop("GET")["steps"]]

    omop("POST", "/steps", {"name": "later"})
    assert names() == ["pre_automation", "people", "later", "post_automation"]
    omop("PATCH", "/steps/later", {"name": "first"})
    omop("PUT", "/order", {"steps": ["first", "people"]})
    assert names()[1:3] == ["first", "people"]
    omop("PUT", "/steps/people/expected-tables", {"tables": ["death"]})
    assert omop("GET", "/steps/people")["mapping"]["expected_tables"] == ["death"]
    omop("PUT", "/steps/people/expected-tables", {"tables": None})
    assert omop("GET", "/steps/people")["mapping"]["expected_tables"] == ["person"]
    omop("DELETE", "/steps/first")
    assert names() == ["pre_automation", "people", "post_automation"]

    omop("PATCH", "", {"dose_era": True, "observation_period": "visits"})
    assert omop("GET")["settings"].items() >= {"dose_era": True, "observation_period": "visits"}.items()
    assert "# ours" in project.client.send("GET", f"{project.path}/files/pipeline.yml").text

    for refused in (
        ("DELETE", "/steps/pre_automation"),
        ("PATCH", "/steps/post_automation", {"name": "last"}),
        ("PUT", "/order", {"steps": ["post_automation", "people"]}),
        ("POST", "/steps", {"name": "people"}),
    ):
        with pytest.raises(Conflict):
            omop(*refused)
    assert client_with(project.stack, "viewer").http.delete(f"{project.path}/omop/steps/people").status_code == 403


def test_an_upload_is_described_and_a_refused_one_leaves_the_current_version(project, omop):
    def upload(content):
        return omop("PUT", "/steps/deaths/riah/any_name.gz", content=content)

    omop("POST", "/steps", {"name": "deaths"})
    first, file = draw("5.4", [DEATHS]), f"{project.path}/files/omop/deaths/mapping.json.gz"
    step = upload(first)
    assert (step["mapping"]["expected_tables"], step["consumes_from"]) == (["death"], {"person": ["people"]})
    assert [(each["field"], each["prose"]) for each in step["mapping"]["needs_rule"]] == [
        ("death_date", DEATHS.fields[1][2])
    ]

    for content, words in [
        (gzip_bomb(), "gzip bomb"),
        (first[:-99], "truncated"),
        (scan_report(), "scan report"),
        (draw("5.3", [DEATHS]), "for CDM 5.3"),
        (draw("5.4", [Drawn("patients", "death", [("d", "death_date", "= d d")])]), "death_date: syntax error"),
    ]:
        with pytest.raises(Refused, match=words):
            upload(content)
    with pytest.raises(Refused, match='no step produces the index map "person"'):
        omop("DELETE", "/steps/people")
    assert project.client.send("GET", file).content == first

    assert upload(draw("5.4", []))["mapping"]["expected_tables"] == []
    project.client.post(f"{file}/versions/1/restore")
    assert project.client.send("GET", file).content == first
    assert omop("GET", "/steps/deaths")["follows"] == {"people": ["@person"]}


def test_inspect_and_scaffold_from_the_command_line(project, tmp_path):
    design = tmp_path / "omop" / "deaths" / "mapping.json.gz"
    design.parent.mkdir(parents=True)
    design.write_bytes(draw("5.3", [DEATHS]))

    found = json.loads(project.cli("omop", "inspect", design, "--json").stdout)
    assert (found["cdm_version"], found["consumes"], len(found["needs_rule"])) == ("5.3", ["person"], 1)

    assert project.cli("omop", "scaffold", design).returncode == 0
    written = design.with_name("step.yml")
    written.write_text(written.read_text().replace("death_date: TODO", "death_date: died"))
    assert "Every field has its rule." in project.cli("omop", "inspect", design.parent).stdout
    assert project.cli("omop", "scaffold", design).returncode == 2
    assert "died" in written.read_text()

    (tmp_path / "pipeline.yaml").write_text("name: clinic\nomop: {version: '5.4'}")
    assert "the pipeline's CDM is 5.4" in project.cli("omop", "inspect", design.parent).stderr


def test_a_problem_with_the_settings_names_the_file_as_it_is_called():
    with pytest.raises(Refused) as raised:
        load_pipeline({"pipeline.yaml": b"name: clinic", "omop/people/step.yml": b""})

    assert [problem.path for problem in raised.value.problems] == ["pipeline.yaml"]
