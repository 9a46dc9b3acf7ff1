"""Real exports and a real design, against the CDMs that OHDSI's own ETLs made of them."""

import json

import pytest
import yaml

from nightrounds.templates import example_files
from shared.omop.reports import QualityReport, StepReport
from tests.harness import Project, needs_public_files
from tests.omop.public import DATA, DESIGN, expected_events, mapped_events, records

pytestmark = needs_public_files
CONDITIONS = ("condition_occurrence", "condition_concept_id", "condition_start_date")
DRUGS = ("drug_exposure", "drug_concept_id", "drug_exposure_start_date")
NO_DRUG = "observation_concept_id not in (select concept_id from vocab.concept where domain_id = 'Drug')"


def example(project, export):
    """As `init` writes it, but for the names that keep tests apart."""
    files = example_files("synthea")
    settings = yaml.safe_load(files["pipeline.yml"])
    settings["omop"]["vocabulary"] = project.connect(DATA / "vocabulary", "athena")
    source = f"connection: {project.connect(DATA / export)}".encode()
    plan = files["acquisition/synthea.yml"].replace(b"connection: synthea", source)
    settings = json.dumps(settings | {"name": project.name})
    return project.write(files | {"acquisition/synthea.yml": plan, "pipeline.yml": settings})


@pytest.fixture(scope="module")
def small(stack, tmp_path_factory):
    project = example(Project(stack, tmp_path_factory.mktemp("synthea")), "synthea27/raw")
    project.first_run = project.run().succeeded()
    return project


def test_the_example_gives_every_person_and_visit(small):
    assert small.rows("select (select count(*) from cdm.person), count(*) from cdm.visit_occurrence") == [(27, 604)]
    periods = "select observation_period_start_date::text, observation_period_end_date::text"
    assert sorted(small.rows(f"{periods} from cdm.observation_period")) == sorted(
        (row["observation_period_start_date"], row["observation_period_end_date"])
        for row in records("synthea27/expected/observation_period.csv")
    )


@pytest.mark.parametrize(
    ("table", "concept", "day", "count"),
    [
        (*CONDITIONS, 72),
        (*DRUGS, 692),
        ("procedure_occurrence", "procedure_concept_id", "procedure_date", 148),
        ("measurement", "measurement_concept_id", "measurement_date", 562),
        ("observation", "observation_concept_id", "observation_date", 851),
        ("condition_era", "condition_concept_id", "condition_era_start_date", 72),
        ("drug_era", "drug_concept_id", "drug_era_start_date", 62),
    ],
)
def test_the_example_maps_the_rows_that_ohdsi_does(small, table, concept, day, count):
    ours = mapped_events(small, table, concept, day, NO_DRUG if table == "observation" else "true")

    assert len(ours) == count
    assert ours == expected_events(table, concept, day)


def test_a_drug_allergy_is_an_observation(small):
    assert small.rows(f"select count(*) from cdm.observation where not {NO_DRUG}") == [(3,)]


def test_every_row_of_the_export_is_written(small):
    reports = [StepReport.found_in(task.details) for task in small.first_run.tasks]
    arrows = [arrow for report in reports if report for arrow in report.arrows if arrow.target != "death"]

    assert len(arrows) == 11
    for arrow in arrows:
        assert arrow.read == arrow.written == len(records(f"synthea27/raw/{arrow.source.split('.')[1]}.csv"))


def test_the_example_runs_on_a_later_version_whose_files_and_columns_differ(project):
    run = example(project, "synthea109/raw").run().succeeded()

    verdicts = {
        each.table: (each.verdict, each.excused) for each in StepReport.found_in(run["omop/events"].details).verdicts
    }
    assert verdicts["procedure_occurrence"] == ("missing", True)
    assert verdicts["condition_occurrence"] == ("loaded", False)
    tables = QualityReport.found_in(run["omop/post_automation"].details).tables
    assert (tables["person"], tables["visit_occurrence"]) == (109, 10_715)
    assert project.rows(
        "select count(*) from cdm.condition_occurrence join vocab.concept on concept_id = condition_source_concept_id"
        " where vocabulary_id = 'ICD10CM' and condition_concept_id <> 0"
    ) == [(61,)]


def test_eras_equal_those_that_etl_synthea_published(project):
    def arrow(table, *columns):
        header = records(f"synthea109/expected/{table}.csv")[0]
        return {"from": table, "to": table, "fields": {name: name for name in header if name.endswith(columns)}}

    ids = ("person_id", "condition_occurrence_id", "drug_exposure_id")
    tables = [
        arrow("person", "person_id", "year_of_birth", "gender_concept_id", "race_concept_id", "ethnicity_concept_id"),
        *(
            arrow(name, *ids, "_concept_id", "_date", "days_supply") | {"any_domain": True}
            for name in (CONDITIONS[0], DRUGS[0])
        ),
    ]
    project.configure(omop={"vocabulary": project.connect(DATA / "vocabulary", "athena")})
    plan = {
        "connection": project.connect(DATA / "synthea109/expected"),
        "tables": {each["from"]: {} for each in tables},
    }
    project.write({"acquisition/etl.yml": json.dumps(plan), "omop/copy/step.yml": json.dumps({"tables": tables})})
    project.run().succeeded()

    def both(table):
        theirs = records(f"synthea109/expected/{table}.csv")
        names = list(theirs[0])[1:]
        columns = ", ".join(f"replace({name}::text, '-', '')" for name in names)
        return sorted(project.rows(f"select {columns} from cdm.{table}")), sorted(
            tuple(map(row.get, names)) for row in theirs
        )

    ours, theirs = both("condition_era")
    assert len(ours) == 2195
    assert ours == theirs
    ours, theirs = both("drug_era")
    without_ingredients = """
        select person_id::text from cdm.drug_exposure join vocab.concept drug on concept_id = drug_concept_id
        where vocabulary_id <> 'CVX' and not exists (
            select from vocab.concept_ancestor join vocab.concept on concept_id = ancestor_concept_id
            where descendant_concept_id = drug_concept_id and concept_class_id = 'Ingredient'
        )
    """
    left_out = {person for (person,) in project.rows(without_ingredients)}
    ours, theirs = ([era for era in eras if era[0] not in left_out] for eras in (ours, theirs))
    assert len(ours) == 1146
    assert ours == theirs


OVERLAY = """
    source_schema: synthea
    defaults:
      person_id: GetCDMTableId(@person, patient)
      visit_occurrence_id: GetCDMTableId(@visit, encounter)
      condition_occurrence_id: StoreSequence(event)
      drug_exposure_id: StoreSequence(event)
      procedure_occurrence_id: StoreSequence(event)
      measurement_id: StoreSequence(event)
      observation_id: StoreSequence(event)
      condition_concept_id: VocabMap('SNOMED', code)
      procedure_concept_id: VocabMap('SNOMED', code)
      observation_concept_id: VocabMap('SNOMED', code)
      condition_source_concept_id: SourceConcept('SNOMED', code)
      procedure_source_concept_id: SourceConcept('SNOMED', code)
      observation_source_concept_id: SourceConcept('SNOMED', code)
      drug_source_concept_id: null
      measurement_source_concept_id: null
      condition_type_concept_id: 32020
      drug_type_concept_id: 581452
      procedure_type_concept_id: 38000275
      measurement_type_concept_id: 5001
      observation_type_concept_id: 32817
    tables:
      - from: patients.csv
        to: person
        fields:
          person_id: StoreIndexMap(person, StoreSequence(person), id)
          gender_concept_id: case gender when 'M' then 8507 when 'F' then 8532 end
          year_of_birth: extract(year from birthdate::date)
          month_of_birth: extract(month from birthdate::date)
          day_of_birth: extract(day from birthdate::date)
          birth_datetime: birthdate
          race_concept_id: 0
          ethnicity_concept_id: 0
      - {from: encounters, to: observation_period, skip: true}
      - from: encounters
        to: visit_occurrence
        fields:
          visit_occurrence_id: StoreIndexMap(visit, StoreSequence(visit), id)
          visit_concept_id: 9202
          visit_type_concept_id: 44818517
      - from: conditions
        to: drug_exposure
        fields:
          drug_concept_id: VocabMap('RxNorm', code)
      - from: medications
        to: drug_exposure
        fields:
          drug_concept_id: VocabMap('RxNorm', code)
          drug_exposure_end_date: coalesce(stop, start)
          days_supply: null
      - from: immunizations
        to: drug_exposure
        fields:
          drug_concept_id: VocabMap('CVX', code)
      - {from: allergies, to: observation, any_domain: true}
      - {from: procedures, to: procedure_occurrence, fields: {procedure_date: start, procedure_datetime: start}}
      - from: procedures
        to: measurement
        fields:
          measurement_concept_id: VocabMap('SNOMED', code)
          measurement_date: start
          measurement_datetime: start
          measurement_time: null
      - from: observations
        to: measurement
        where: category in ('vital-signs', 'laboratory') and type = 'numeric'
        fields:
          measurement_concept_id: VocabMap('LOINC', code)
"""


def test_ohdsis_own_design_runs_unedited(project):
    project.configure(omop={"version": "5.3", "vocabulary": project.connect(DATA / "vocabulary", "athena")})
    project.write({"acquisition/synthea.yml": f"connection: {project.connect(DATA / 'synthea27/raw')}"})
    project.write({"omop/etl/mapping.json.gz": DESIGN.read_bytes(), "omop/etl/step.yml": OVERLAY})

    project.run().succeeded()

    assert mapped_events(project, *CONDITIONS) == expected_events(*CONDITIONS)
    assert mapped_events(project, *DRUGS) == expected_events(*DRUGS)
    landed = """
        select source from (
            select condition_source_value from cdm.condition_occurrence
            union all select drug_source_value from cdm.drug_exposure
            union all select procedure_source_value from cdm.procedure_occurrence
            union all select measurement_source_value from cdm.measurement
            union all select observation_source_value from cdm.observation
        ) every (source) where source in (select code from synthea.conditions union select code from synthea.procedures)
    """
    sent = [row["CODE"] for name in ("conditions", "procedures") for row in records(f"synthea27/raw/{name}.csv")]
    assert sorted(code for (code,) in project.rows(landed)) == sorted(sent)
    assert project.rows(
        "select cdm_version, count(admitting_source_value) from cdm.cdm_source, cdm.visit_occurrence group by 1"
    ) == [("5.3", 0)]
