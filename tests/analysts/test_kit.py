"""The clinic example, on a small table of patients and on Synthea's exports."""

import re
import shlex
from datetime import date, timedelta

import pytest

from nightrounds.folders import write_folder
from nightrounds.templates import example_files, template_files
from shared.pipeline.loading import load_pipeline
from tests.analysts.kit import IDENTITY_NUMBERS, export_of, run_kit
from tests.harness import PUBLIC, REPOSITORY, Project, needs_public_files

AS_OF = date(2025, 12, 31)
MEASURE_IN_CQL = REPOSITORY / "nightrounds/demo/overlays/measure_files"

# The period is the year 2025. Each patient has an office visit on 1 March, unless the row gives visits of its own.
# The first letter says which measure the patient is there for. Those aged 40 are too young for screening.
PATIENTS = """
    d_last_day    | 1985-01-01 |            | diabetes 2020-01-01, hba1c 2025-03-01 9.5, hba1c 2025-12-31 7.9, \
                                              booked 2026-01-01
    d_worsened    | 1985-01-01 |            | diabetes 2020-01-01, hba1c 2025-03-01 6.5, hba1c 2025-09-01 8.0
    d_untested    | 1985-01-01 |            | diabetes 2020-01-01, hba1c 2024-12-31 6.0, hba1c 2026-01-01 6.0
    d_no_number   | 1985-01-01 |            | diabetes 2020-01-01, hba1c 2025-03-01 6.0, hba1c 2025-09-01 'see note'
    d_above_range | 1985-01-01 |            | diabetes 2020-01-01, hba1c 2025-12-30 >14.0
    d_with_unit   | 1985-01-01 |            | diabetes 2020-01-01, hba1c 2025-12-30 '11.2 %'
    d_ifcc        | 1985-01-01 |            | padded_diabetes 2020-01-01, padded_hba1c 2025-12-30 86 mmol/mol
    d_two_results | 1985-01-01 |            | diabetes 2020-01-01, hba1c 2025-12-30 12, hba1c 2025-12-30 7.5, \
                                              hba1c 2025-12-30 >7
    d_below_range | 1985-01-01 |            | diabetes 2020-01-01, hba1c 2025-12-30 <5.0
    d_just_under  | 1985-01-01 |            | diabetes 2020-01-01, hba1c 2025-12-30 <8
    d_undecided   | 1985-01-01 |            | diabetes 2020-01-01, hba1c 2025-12-30 <=8
    d_rejected    | 1985-01-01 |            | diabetes 2020-01-01, hba1c 2025-03-01 6.0, \
                                              hba1c 2025-12-30 'Specimen rejected', booked 2026-01-01
    d_long_gone   | 1965-01-01 |            | diabetes 2005-01-01, hypertension 2005-01-01, wellness 2009-03-01, \
                                              Deleted 2026-01-02, cancelled 2026-01-01
    d_returning   | 1965-01-01 |            | diabetes 2005-01-01, wellness 2009-03-01, booked 2026-01-01
    d_ages_in     | 2007-12-31 |            | diabetes 2020-01-01, hba1c 2025-01-01 7.0
    d_too_young   | 2008-01-01 |            | diabetes 2020-01-01, hba1c 2025-03-01 7.0
    d_hospice     | 1985-01-01 |            | diabetes 2020-01-01, wellness 2025-03-01, hospice 2025-06-01
    d_died        | 1985-01-01 | 2025-12-31 | diabetes 2020-01-01, hba1c 2025-03-01 7.0
    d_hospice_home| 1985-01-01 |            | diabetes 2020-01-01, hospice_care 2025-12-01
    d_corrected   | 1985-01-01 |            | diabetes 2020-01-01, hba1c 2025-09-01 6.1 % final, \
                                              hba1c 2025-09-01 9.1 % corrected
    d_withdrawn   | 1985-01-01 |            | diabetes 2020-01-01, hba1c 2025-09-01 6.1 % P, hba1c 2025-09-01 QNS '' F
    d_undated     | 1985-01-01 |            | diabetes 2020-01-01, Wellness 2025-03-01, hba1c undated 6.0
    d_undecided_9 | 1985-01-01 |            | diabetes 2020-01-01, hba1c 2025-12-30 >8
    d_not_seen    | 1985-01-01 |            | diabetes 2020-01-01, emergency 2025-03-01, hba1c 2025-03-01 7.0

    b_last_day    | 1985-01-01 |            | hypertension 2020-01-01, bp 2025-03-01 160/99, bp 2025-12-31 139/89
    b_lowest      | 1985-01-01 |            | hypertension 2020-01-01, bp 2025-03-01 150/80, bp 2025-03-01 130/95
    b_systolic    | 1985-01-01 |            | hypertension 2020-01-01, bp 2025-03-01 140/80
    b_diastolic   | 1985-01-01 |            | hypertension 2020-01-01, bp 2025-03-01 120/90
    b_untested    | 1985-01-01 |            | hypertension 2020-01-01, bp 2024-12-31 120/80
    b_emergency   | 1985-01-01 |            | hypertension 2020-01-01, wellness 2025-03-01, bp 2025-03-01 120/80, \
                                              emergency 2025-08-01, bp 2025-08-01 180/110
    b_ages_in     | 2007-12-31 |            | hypertension 2025-06-30, bp 2025-07-01 120/80
    b_too_late    | 1985-01-01 |            | hypertension 2025-07-01, bp 2025-08-01 120/80
    b_as_one      | 1985-01-01 |            | hypertension 2020-01-01, both_pressures 2025-03-01 '128/76 mmHg'
    b_above_range | 1985-01-01 |            | hypertension 2020-01-01, bp 2025-03-01 120/80, bp 2025-04-01 >250/80
    b_half        | 1985-01-01 |            | hypertension 2020-01-01, bp 2025-03-01 120/0
    b_refused     | 1985-01-01 |            | hypertension 2020-01-01, bp 2025-03-01 refused/refused
    b_hospice     | 1985-01-01 |            | hypertension 2020-01-01, hospice 2025-01-01
    b_kidneys     | 1985-01-01 |            | hypertension 2020-01-01, kidney_failure 2025-12-31, bp 2025-03-01 120/80
    b_died        | 1985-01-01 | 2025-06-01 | hypertension 2020-01-01, bp 2025-03-01 120/80

    c_last_day    | 1965-01-01 |            | stool 2025-12-31 Negative
    c_ten_years   | 1965-01-01 |            | padded_colonoscopy 2016-01-01
    c_lapsed      | 1965-01-01 |            | colonoscopy 2015-12-31, stool 2024-12-31 Negative
    c_untested    | 1965-01-01 |            | booked 2026-01-02, booked 2026-02-01, booked undated
    c_rejected    | 1965-01-01 |            | stool 2025-12-01 'Specimen rejected'
    c_hospice     | 1965-01-01 |            | Hospice 2025-12-01
    c_left_care   | 1965-01-01 |            | hospice 2024-12-31
    c_ages_in     | 1979-12-31 |            | colonoscopy 2025-03-01
    c_too_young   | 1980-01-01 |            |
    c_ages_out    | 1949-12-31 |            | colonoscopy 2025-03-01
    c_cancer      | 1965-01-01 |            | colon_cancer 2010-01-01, colonoscopy 2025-03-01
    c_died        | 1965-01-01 | 2025-06-01 | colonoscopy 2025-03-01
    c_died_later  | 1965-01-01 | 2026-01-01 |

    uncoded       | 2015-01-01 |            | uncoded_result 2025-03-01 5, uncoded_diagnosis 2025-03-01, \
                                              uncoded_procedure 2025-03-01, uncoded_medication 2025-03-01
    unregistered  |            |            | booked 2026-01-01, egfr 2025-12-30 90
                  |            |            | booked 2026-01-01, hba1c 2025-12-30 12

    f_other_test  | 2015-01-01 |            | egfr 2025-03-01 >60 mL/min
    f_not_office  | 2015-01-01 |            | emergency 2025-01-01, virtual 2025-02-01 390906007, \
                                              outpatient 2025-03-01 33879002, wellness 2025-04-01 308646001, \
                                              snf 2025-05-01, inpatient 2025-06-01, home 2025-07-01 185345009
"""


# As a laboratory may write them: the test, its value, unit and status, and what the kit makes of them.
WRITTEN = [
    ("hba1c", "7.2", "%", "final", "7.2"),
    ("hba1c", " 7.2\N{NO-BREAK SPACE}", "", "", "7.2"),
    ("hba1c", "7,2", " % ", "F", "7.2"),
    ("hba1c", "7.2%", "percent", "preliminary", "7.2"),
    ("hba1c", "= 7.2 % of total Hgb", "", "", "7.2"),
    ("hba1c", "11.2 % (H)", "%", "", "11.2"),
    ("hba1c", "11.2 H", "%", "", "11.2"),
    ("hba1c", "> 14,0 %", "", "", ">14.0"),
    ("hba1c", "Greater than 14", "%", "", ">14"),
    ("hba1c", ">=14", "%", "", ">=14"),
    ("hba1c", "≥ 14", "%", "", ">=14"),
    ("hba1c", "> or = 14", "%", "", ">=14"),
    ("hba1c", ">= 9", "", "", ">=9"),
    ("hba1c", "=>14", "%", "", ">=14"),
    ("hba1c", ">^14.0", "%", "", ">14.0"),
    ("hba1c", "&gt;14.0", "%", "", ">14.0"),
    ("hba1c", "11.2H", "%{HbA1c}", "", "11.2"),
    ("hba1c", "11.2%H", "% (NGSP)", "", "11.2"),
    ("hba1c", "7.2", "% A1c", "", "7.2"),
    ("hba1c", "7.2", "% of total Hb", "", "7.2"),
    ("hba1c", "≤4", "%", "", "<=4"),
    ("hba1c", "53", "mmol/mol", "", "7.0"),
    ("hba1c", "64 mmol/mol", "", "", "8.0"),
    ("hba1c", ">130", "mmol/mol Hb", "", ">14.0"),
    ("hba1c", "53", "", "", "impossible in its unit"),
    ("hba1c", "53", "%", "", "impossible in its unit"),
    ("hba1c", "7.2", "mmol/mol", "", "impossible in its unit"),
    ("hba1c", "0", "%", "", "impossible in its unit"),
    ("hba1c", "-7", "%", "", "impossible in its unit"),
    ("hba1c", "7.2", "mmol/L", "", "unknown unit"),
    ("hba1c", "7.2 haemolysed", "%", "", "unknown unit"),
    ("hba1c", "Slightly hemolyzed: 11.2%", "", "", "not a number"),
    ("hba1c", "12 %", "mmol/mol", "", "two units that differ"),
    ("hba1c", "7,200", "%", "", "not a number"),
    ("hba1c", "7-8", "%", "", "not a number"),
    ("hba1c", "7.2.1", "%", "", "not a number"),
    ("hba1c", "1 1.2", "%", "", "not a number"),
    ("hba1c", "9" * 200, "%", "", "not a number"),
    ("hba1c", "NaN", "%", "", "not a number"),
    ("hba1c", "See note", "%", "", "not a number"),
    ("hba1c", "", "%", "", "not a number"),
    ("hba1c", "QNS", "%", "", "not done"),
    ("hba1c", "Quantity not  sufficient", "", "", "not done"),
    ("hba1c", "TEST CANCELED 3/1", "", "", "not done"),
    ("hba1c", "Specimen rejected: haemolysis over 30%", "", "", "not done"),
    ("hba1c", "Not performed; HbF 15%", "%", "", "not done"),
    ("hba1c", "Pending", "", "", "not done"),
    ("hba1c", "7.2", "%", "entered-in-error", "not done"),
    ("hba1c", "", "%", "X", "not done"),
    ("hba1c", "7.2", "%", "Voided", "not done"),
    ("hba1c", "7.2", "%", "Deleted", "not done"),
    ("hba1c", "0", "%", "Not performed", "not done"),
    ("hba1c", "", "%", "In progress", "not done"),
    ("systolic", "128 mm Hg", "mm[Hg]", "", "128"),
    ("systolic", ">250", "mmHg", "", ">250"),
    ("systolic", "18,7", "kPa", "", "140.3"),
    ("systolic", "1280", "mm[Hg]", "", "impossible in its unit"),
    ("diastolic", "0", "mm[Hg]", "", "impossible in its unit"),
    ("diastolic", "Patient refused", "", "", "not done"),
    ("both_pressures", "128 / 76 mmHg", "", "", "128 76"),
    ("both_pressures", "16/10.7 kPa", "", "", "120.0 80.3"),
    ("both_pressures", "128", "", "", "128 not a number"),
    ("both_pressures", "", "", "", None),
    ("stool", "NEGATIVE", "", "", "a result"),
    ("stool", "Not detected", "", "", "a result"),
    ("stool", "Positive (qualifier value)", "", "", "a result"),
    ("stool", "<10 ug/g", "", "", "a result"),
    ("stool", "12.5", "ng/mL", "", "a result"),
    ("stool", "3", "cards", "", "no result"),
    ("stool", "-999", "ng/mL", "", "no result"),
    ("stool", "Kit mailed", "", "", "no result"),
    ("stool", "3 cards given", "", "", "no result"),
    ("stool", "", "", "", "no result"),
    ("stool", "Kit not returned", "", "", "not done"),
    ("stool", "Negative", "", "cancelled", "not done"),
]
DAYS = [date(2020, 1, 1) + timedelta(days=number) for number in range(len(WRITTEN))]
PATIENTS += "written | 2015-01-01 | | " + ", ".join(
    shlex.join([test, str(day), *written]) for day, (test, *written, _) in zip(DAYS, WRITTEN, strict=True)
)


@pytest.fixture(scope="module")
def small_run(stack, tmp_path_factory):
    project = Project(stack, tmp_path_factory.mktemp("small"))
    write_folder(project.scratch / "export", export_of(PATIENTS))
    misspelt = "select patient_id, true as numerator from diagnosed('diabetis', :as_of, :as_of)"
    project.write({"measures/misspelt.sql": misspelt, **template_files(MEASURE_IN_CQL)})
    return project, run_kit(project, project.scratch / "export", AS_OF)


@pytest.fixture
def small_clinic(small_run):
    return small_run[0]


@pytest.mark.parametrize(
    ("measure", "met", "not_met", "excluded", "rate"),
    [
        (
            "hba1c_control",
            "d_ages_in d_below_range d_just_under d_last_day d_rejected d_two_results",
            "d_above_range d_corrected d_ifcc d_no_number d_undated d_undecided d_undecided_9 d_untested d_with_unit"
            " d_withdrawn d_worsened",
            "d_died d_hospice d_hospice_home",
            6 / 17,
        ),
        (
            "blood_pressure_control",
            "b_ages_in b_as_one b_emergency b_last_day b_lowest",
            "b_above_range b_diastolic b_half b_refused b_systolic b_untested",
            "b_died b_hospice b_kidneys",
            5 / 11,
        ),
        (
            "colorectal_screening",
            "c_ages_in c_last_day c_ten_years",
            "c_died_later c_lapsed c_left_care c_rejected c_untested",
            "c_cancer c_died c_hospice",
            3 / 8,
        ),
    ],
)
def test_a_measure_on_a_small_table_of_patients(small_clinic, measure, met, not_met, excluded, rate):
    def patients(condition):
        query = f"select patient_id from measures.{measure} where period_end = $1 and {condition}"
        return " ".join(sorted(id for (id,) in small_clinic.rows(query, AS_OF)))

    assert patients("numerator and not exclusion") == met
    assert patients("not numerator and not exclusion") == not_met
    assert patients("exclusion") == excluded
    assert small_clinic.rows(
        "select period_start, exclusions, rate::float from rdm.fact_measure_results"
        " where measure = $1 and period_end = $2 and stratum is null",
        *(measure, AS_OF),
    ) == [(date(2025, 1, 1), len(excluded.split()), pytest.approx(rate))]


def test_results_are_read_as_laboratories_write_them(small_clinic):
    found = dict(
        small_clinic.rows("""
            select taken_on, string_agg(
                case when done then coalesce(problem, concat(comparator, value)) else 'not done' end,
                ' ' order by test desc
            )
            from rdm.readings where patient_id = 'written' group by taken_on
            union all
            select taken_on, case when has_result then 'a result' when done then 'no result' else 'not done' end
            from rdm.stool_tests where patient_id = 'written'
        """)
    )

    assert [(*written[:4], found.get(day)) for day, written in zip(DAYS, WRITTEN, strict=True)] == WRITTEN


def test_results_that_cannot_be_read_are_counted_and_warn(small_run):
    assert {task.id.partition("/")[2]: task.warnings for task in small_run[1].tasks if task.warnings} == {
        "ehr": tuple(
            f"check rows that the kit leaves out: ehr.{table} has {rows}"
            for table, rows in [
                ("conditions", "1 failing row"),
                ("medications", "1 failing row"),
                ("observations", "3 failing rows"),
                ("procedures", "1 failing row"),
                ("appointments", "1 failing row"),
            ]
        ),
        "results": ("check results of an unknown patient: rdm.results has 1 failing row",),
        "readings": ("check results that cannot be read: rdm.readings has 22 failing rows",),
        "stool_tests": ("check results that cannot be read: rdm.stool_tests has 5 failing rows",),
        "hba1c": ("check bounds that do not say whether it is under 8% or 10%: rdm.hba1c has 3 failing rows",),
    }


def test_the_alert_finds_a_very_high_hba1c_however_it_is_written(small_run):
    assert small_run[1]["alerts/very_high_hba1c"].rows == len(
        ["d_above_range", "d_with_unit", "d_ifcc", "d_two_results"]
    )


def test_no_result_leaves_the_alerts_window_while_it_is_paused():
    files = example_files("clinic")
    alert = load_pipeline(files).tasks["alerts/very_high_hba1c"]
    window = int(re.search(rb"taken_on > :as_of - (\d+)", files[alert.path])[1])
    friday_to_tuesday = 4  # a sample that is reported on Monday is first seen by that night's run
    nights_in_view = window - friday_to_tuesday

    # A run that ends a little sooner than the one that fired is still within the pause.
    nights_paused = alert.settings.pause.days
    assert nights_in_view > nights_paused


def test_a_gap_lists_only_those_worth_calling_and_says_why(small_clinic):
    def reasons(gap):
        query = f"select reason, string_agg(patient_id, ' ' order by patient_id) from care_gaps.{gap} group by 1"
        return dict(small_clinic.rows(query))

    assert reasons("hba1c_overdue") == {
        "No HbA1c on record": "d_returning d_undated",
        "The last HbA1c is over six months old": "d_ages_in d_not_seen d_too_young d_untested",
        "The last result could not be read: see the chart": "d_no_number",
        "The last test was not completed": "d_rejected d_withdrawn",
    }
    assert reasons("blood_pressure_overdue") == {
        "No blood pressure on record": "b_refused",
        "The last reading is over a year old": "b_untested",
        "The last result could not be read: see the chart": "b_half",
    }
    assert reasons("colorectal_screening_due") == {
        "No screening on record": "c_died_later c_left_care c_too_young c_untested d_returning",
        "The last screening has run out": "c_lapsed",
        "The last test was not completed": "c_rejected",
    }
    query = "select last_tested_on, last_result from care_gaps.hba1c_overdue where patient_id = 'd_rejected'"
    assert small_clinic.rows(query) == [(date(2025, 3, 1), "6.0%")]


def test_the_planning_sheet_has_tomorrows_appointments_with_their_gaps(small_clinic):
    assert small_clinic.rows("select patient_id, open_gaps, reasons from reports.visit_planning order by 1") == [
        ("d_last_day", 0, None),
        ("d_rejected", 1, "HbA1c: The last test was not completed (last result 2025-03-01)."),
        ("d_returning", 2, "Colorectal screening: No screening on record. HbA1c: No HbA1c on record."),
        ("unregistered", 0, None),
    ]


def test_the_directory_says_who_a_patient_is(small_clinic):
    query = """
        select name, age, phone, email, address, site, last_visit, next_visit
        from rdm.patient_directory where patient_id in ('b_emergency', 'c_untested') order by name
    """
    contact = ("(413) 555-0100", None, "Hilltop, MA 01002")

    assert small_clinic.rows(query) == [
        ("b_emergency, A", 40, *contact, "wellness", date(2025, 8, 1), None),
        ("c_untested, A", 60, *contact, "wellness", date(2025, 3, 1), date(2026, 1, 2)),
    ]


def test_identity_numbers_are_never_copied(small_clinic):
    copied = small_clinic.warehouse.value("select string_agg(patients::text, ' ') from ehr.patients")

    assert "d_rejected" in copied
    assert [number for number in IDENTITY_NUMBERS.values() if number in copied] == []


def test_risk_on_the_same_patients(small_clinic):
    def patients(table):
        return " ".join(sorted(id for (id,) in small_clinic.rows(f"select patient_id from {table}")))

    assert patients("risk_models.acute_care_use where level = 'medium'") == "b_emergency d_not_seen"
    assert patients("risk_models.chronic_burden where factors = '{\"older_adults\": 1}'") == "c_ages_out"
    for model in ("acute_care_use", "chronic_burden"):
        assert patients(f"risk_models.{model} where patient_id ~ 'hospice|long_gone|returning'") == "d_returning"


def test_the_same_patients_are_fhir_too(small_clinic):
    def values(table, patient, path):
        query = f"select jsonb_path_query(resource, '{path}') #>> '{{}}' from rdm.fhir_{table} where patient_id = $1"
        return sorted(value for (value,) in small_clinic.rows(query, patient))

    assert values("patient", "d_died", "$.deceasedDateTime") == ["2025-12-31T12:00:00+00:00"]
    assert values("encounter", "b_emergency", "$.class.code") == ["AMB", "EMER"]
    assert values("encounter", "d_hospice", "$.type.coding.code") == ["162673000", "305336008", "99213"]
    assert values("encounter", "f_not_office", "$.class.code") == ["AMB", "AMB", "EMER", "HH", "IMP", "NONAC", "VR"]
    assert "99213" not in values("encounter", "f_not_office", "$.type.coding.code")
    assert values("condition", "b_kidneys", "$.code.coding.code") == ["46177005", "59621000"]
    assert values("procedure", "c_ten_years", "$.performedDateTime") == ["2016-01-01T12:00:00+00:00"]
    assert values("observation", "b_lowest", "$.code.coding.code") == ["85354-9", "85354-9"]
    assert values("observation", "b_lowest", "$.component.valueQuantity.value") == ["130", "150", "80", "95"]
    assert values("observation", "b_emergency", "$.encounter.reference")[1] == "Encounter/b_emergency 2025-08-01"
    assert values("observation", "d_no_number", "$.valueQuantity.*") == ["%", "%", "6.0", "http://unitsofmeasure.org"]
    assert values("observation", "d_no_number", "$.dataAbsentReason.text") == ["see note"]
    assert values("observation", "d_above_range", "$.valueQuantity.comparator") == [">"]
    assert values("observation", "f_other_test", "$.valueQuantity.comparator") == [">"]
    assert values("observation", "b_above_range", "$.component.valueQuantity.comparator") == [">"]
    assert values("observation", "b_as_one", "$.component.valueQuantity.value") == ["128", "76"]
    assert values("observation", "b_half", "$.component.dataAbsentReason.text") == ["0"]
    assert values("observation", "d_ifcc", "$.valueQuantity.*") == ["%", "%", "10.0", "http://unitsofmeasure.org"]
    assert values("observation", "d_rejected", "$.status") == ["cancelled", "final"]
    assert values("observation", "b_refused", "$.status") == ["cancelled"]
    assert values("observation", "c_rejected", "$ ? (!exists(@.valueString)).status") == ["cancelled"]
    assert "Kit mailed" not in values("observation", "written", "$.valueString")
    assert values("observation", "c_last_day", "$ ? (@.valueString != null).category.coding.code") == ["laboratory"]


def test_a_measure_in_cql_finds_the_same_through_fhir(small_clinic):
    def patients(query):
        return " ".join(sorted(id for (id,) in small_clinic.rows(f"select patient_id from {query}")))

    over_9_or_not_known = (
        "d_above_range d_corrected d_ifcc d_no_number d_undated d_undecided_9 d_untested d_with_unit d_withdrawn"
    )
    assert patients("care_gaps.high_hba1c") == over_9_or_not_known
    assert patients("measures.high_hba1c where not numerator") == (
        "d_ages_in d_below_range d_died d_just_under d_last_day d_rejected d_two_results d_undecided d_worsened"
    )


def test_a_misspelt_value_set_fails_its_task_and_no_other(small_run):
    (failed,) = (task for task in small_run[1].tasks if task.state != "succeeded")

    assert failed.id == "measures/misspelt"
    assert failed.message.endswith("raised an exception: no_such_value_set")


def not_computed(run):
    return {task.id: task.message for task in run.tasks if task.reason == "absent_input"}


def check_that_nothing_is_made_of_absent_results(project, run):
    reasons = not_computed(run)
    assert "ehr.observations" in reasons.pop("reports/visit_planning")
    assert sorted(reasons) == [
        "alerts/very_high_hba1c",
        *(f"care_gaps/{name}" for name in ("blood_pressure_overdue", "colorectal_screening_due", "hba1c_overdue")),
        *(f"measures/{name}" for name in ("blood_pressure_control", "colorectal_screening", "hba1c_control")),
    ]
    assert all("ehr.observations" in reason and "appointments" not in reason for reason in reasons.values())
    assert project.rows("table rdm.fact_measure_results") == project.rows("table care_gaps.hba1c_overdue") == []
    assert run["populations/diabetes"].rows > 0 < run["risk_models/chronic_burden"].rows


def test_with_no_observations_there_is_no_rate_and_no_gap_but_the_reason(project):
    export = export_of("untested | 1965-01-01 | | diabetes 2020-01-01, hypertension 2020-01-01")
    del export["observations.csv"], export["appointments.csv"]
    write_folder(project.scratch / "export", export)

    check_that_nothing_is_made_of_absent_results(project, run_kit(project, project.scratch / "export", AS_OF))


@needs_public_files
def test_it_runs_unedited_on_a_synthea_export_with_no_observations(project):
    run = run_kit(project, PUBLIC / "data/synthea109/raw", date(2025, 9, 30))

    check_that_nothing_is_made_of_absent_results(project, run)


@needs_public_files
def test_it_runs_unedited_on_a_whole_synthea_export(project):
    run = run_kit(project, PUBLIC / "data/synthea27/raw", date(2024, 2, 2)).succeeded()

    assert len({task.stage for task in run.tasks}) == 9
    assert {task.id for task in run.tasks if task.warnings} == {"data_elements/appointments", "reports/visit_planning"}
    assert run["data_elements/readings"].rows > 0 < run["populations/active"].rows
