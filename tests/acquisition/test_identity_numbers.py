"""Social security, driving licence and passport numbers stay in the source, unless a plan asks for them."""

import json
from collections import Counter

import pytest

from shared.sources.fhir.identity_numbers import without_identity_numbers
from shared.sources.identity_numbers import is_identity_number
from tests.acquisition.tabular import parquet
from tests.acquisition.test_discover import suggested
from tests.acquisition.test_fhir_files import FHIR, ndjson, observation, resource, resources

PEOPLE = {"patients.csv": "Id,SSN,DRIVERS,PASSPORT,Born\n1,999-12-3456,S99912345,X12345678X,1980\n"}
SSN = {"system": "http://hl7.org/fhir/sid/us-ssn", "value": "999-12-3456"}
MRN = {"system": "urn:oid:2.16.840.1.113883.4.100", "value": "7"}
ANN = resource(
    "Patient",
    "ann",
    text={"div": "<div>Ann, 999-12-3456</div>"},
    identifier=[
        MRN,
        SSN,
        {"system": "urn:oid:2.16.840.1.113883.4.1", "value": "999123456"},
        {"system": "urn:oid:2.16.840.1.113883.4.3.25", "value": "S99912345"},
        {"system": "http://hl7.org/fhir/sid/passport-USA", "value": "X99912345X"},
        {"type": {"coding": [{"code": "PPN"}]}, "value": "Y99912345Y"},
        {"type": {"text": "Driver's License"}, "value": "Z99912345"},
    ],
    extension=[{"url": "http://example.org/shr-SocialSecurityNumber-extension", "valueString": "999 12 3456"}],
    contained=[resource("RelatedPerson", "son", identifier=[SSN | {"value": "999-65-4321"}])],
)


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("SSN,PatientSSN,patientssn,guarantor_ssn,ssn_last4,SSN2,SSNumber,soc_sec_no,Social Security #", True),
        ("SOCIALSECURITYNUMBER,DRIVERS,Driver's License,driving_licence_no,DL_NUM,passport,PassportNo", True),
        ("S.S.N.,SS#,ss,DLN,MBRSSN,EMPSSN,DRV_LIC_NUM,DRIV_LIC_NO,DRVR_LICENSE", True),
        ("SpouseSSN,GuardianSSN,PolicyHolderSSN,KinSocialSecurityNumber,KinPassportNo,KinDriversLicense", True),
        ("Patient SS#,DL#,Social Security Last 4", True),
        ("issn,assn_id,admssn_dt,assoc_sec_id", False),
        ("ss_total,social_security_income,cost_drivers,driver,license,mg_dl,class_no,id", False),
    ],
)
def test_they_are_known_by_their_names(names, expected):
    spellings = [*names.split(","), *names.lower().split(",")]

    assert [name for name in spellings if is_identity_number(name) != expected] == []


def test_a_plan_that_does_not_mention_them_leaves_them_out(file_plan, plan, database):
    database.execute(
        "create table patients as select 1 as id, '999' as ssn, 'S' as drivers, 'X' as passport, 1 as born"
    )

    for ehr in (file_plan(PEOPLE).run(), plan(database.url).run()):
        assert list(ehr.types("patients")) == ["id", "born"]
        assert (ehr.result("patients")["withheld"], ehr.outcome.warnings) == (["ssn", "drivers", "passport"], ())


def test_a_files_header_is_judged_with_its_capitals(file_plan):
    files = {
        "kin.csv": "Id,CousinSSN,CousinSSN,ISSN\n1,999,999,3\n",
        "typed.parquet": parquet(Id=[1], CousinSSN=["999"]),
        "asked.csv": "Id,CousinSSN\n1,999\n",
    }
    ehr = file_plan(files, "tables: {kin: {}, typed: {}, asked: {columns: {cousinssn: text}}}").run()

    copied = {table: list(ehr.types(table)) for table in ("kin", "typed", "asked")}
    assert copied == {"kin": ["id", "issn"], "typed": ["id"], "asked": ["id", "cousinssn"]}
    assert ehr.result("kin")["withheld"] == ["cousinssn"]


@pytest.mark.parametrize("settings", ["columns: {ssn: text}", "key: [ssn]", "patient_key: ssn"])
def test_a_plan_that_names_one_gets_it_and_no_other(file_plan, settings):
    ehr = file_plan(PEOPLE, f"tables: {{patients: {{{settings}}}}}").run()

    assert list(ehr.types("patients")) == ["id", "ssn", "born"]


def test_a_pipeline_that_published_one_is_told_once_and_stopped_if_its_sql_needs_it(project):
    project.source_files(PEOPLE, settings="tables: {patients: {columns: {ssn: text}}}")
    project.write({"transformers/matched.sql": "select id, ssn from ehr.patients"}).run().succeeded()

    project.source_files(PEOPLE)
    assert "so it is not copied, but it is read by transformers/matched" in project.run()["acquisition/ehr"].message

    project.write({"transformers/matched.sql": "select * from ehr.patients"})
    (warning,) = project.run().succeeded()["acquisition/ehr"].warnings
    assert '"ssn" looks like an identity number, and is no longer copied' in warning
    assert project.rows("table custom.matched") == [("1", "1980")]
    assert project.run().succeeded()["acquisition/ehr"].warnings == ()


def test_an_incremental_copy_that_holds_one_is_made_again_without_it(plan, database):
    database.execute("create table patients as select 1 as id, '999' as ssn, timestamptz '2020-01-01' as changed")
    settings = "tables: {patients: {key: [id], incremental: {cursor: changed}, columns: {%s}}}"
    ehr = plan(database.url, settings % "ssn: text").run()

    ehr.settings = settings % ""
    assert (ehr.run().result("patients")["state"], list(ehr.types("patients"))) == ("copied", ["id", "changed"])
    assert (ehr.run().result("patients")["state"], list(ehr.types("patients"))) == ("merged", ["id", "changed"])


def test_discovery_suggests_none_as_a_key(database):
    database.execute("""
        create table patients (ssn text primary key, born date);
        create table charts (id int, patient_id text unique references patients);
        create table visits (id int primary key, chart text references charts (patient_id));
    """)

    assert suggested(database.url) == {
        "patients": {"exclude_columns": ["ssn"]},
        "charts": {"exclude_columns": ["patient_id"]},
        "visits": {"key": ["id"], "exclude_columns": ["chart"]},
    }


@pytest.mark.parametrize(
    "elements",
    [
        {"extension": [{"url": "http://example.org/ssn", "valueString": "999-12-3456"}]},
        {"extension": [{"url": "http://example.org/ssn", "valueIdentifier": {"value": "999-12-3456"}}]},
        {"identifier": [SSN | {"value": "999123456"}], "text": {"div": "<div>999-12-3456, or 999 12 3456</div>"}},
        {"identifier": [SSN | {"system": SSN["system"] + "/"}]},
        {"identifier": [{"type": {"coding": [{"code": "7", "display": "Social Security Number"}]}, "value": "999"}]},
        {"identifier": [{"system": SSN["system"], "_value": {"extension": [{"valueString": "999-12-3456"}]}}]},
        {"identifier": [{"type": {"text": "Soc Sec No"}, "value": "999"}]},
        {"link": [{"other": {"reference": f"Patient?active=true&identifier={SSN['system']}|999-12-3456"}}]},
    ],
)
def test_fhir_has_many_places_for_one(elements):
    assert "999" not in without_identity_numbers(json.dumps(resource("Patient", "ann", **elements)), Counter())


def test_fhir_loses_them_and_nothing_else(file_plan):
    by_number = observation("a") | {"subject": {"identifier": SSN}, "valueQuantity": {"value": "DIGITS"}}
    unresolved = observation("b", performer=[{"reference": f"Practitioner?identifier={SSN['system']}|999-00-0000"}])
    files = {"all.ndjson": ndjson(ANN, by_number, unresolved).replace('"DIGITS"', "7.10")}
    ehr = file_plan(files, FHIR).run()

    patients = resources(ehr, "patient")
    assert "999" not in json.dumps([patients, resources(ehr, "observation")])
    assert patients["ann"]["identifier"][:2] == [MRN, {"system": SSN["system"]}]
    assert ehr.result("patient")["counts"] == {"identity_numbers": 8}
    assert ("ann", "7.10") in ehr.rows("observation", "patient_id, resource #>> '{valueQuantity,value}'")


def test_fhir_that_was_published_with_them_loses_them_and_says_so_once(file_plan):
    ehr = file_plan({"all.ndjson": ndjson(ANN)}, FHIR + "keep_identity_numbers: true").run()
    assert resources(ehr, "patient") == {"ann": ANN}

    ehr.settings = FHIR
    (warning,) = ehr.run().outcome.warnings
    assert "identity numbers are no longer copied" in warning
    assert "999" not in json.dumps(resources(ehr, "patient"))
    assert ehr.run().outcome.warnings == ()
