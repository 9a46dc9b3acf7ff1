"""What each kind of column lets out. These run the transform alone."""

from collections import Counter
from datetime import date, datetime, time
from zoneinfo import ZoneInfo

import pytest

from shared.runs.outcome import TaskFailed
from tests.exports.transforms import AS_OF, transformed, values

SIX = ["ann-7001", "bob-7002", "p1", "4400123", "eve-7005", "fay-7006"]
PEOPLE = values("person_id, birth_date", [(id, date(1980 + n, 3, 1 + n)) for n, id in enumerate(SIX)])


def results(rows, people=PEOPLE, **more):
    """Each row is a patient, a description, a value and a unit. Gives the values that left, in order."""
    numbered = [(patient, str(n), date(2020, 1, 1), *rest) for n, (patient, *rest) in enumerate(rows)]
    query = values("person_id, visit_id, date, description, value, unit", numbered)
    query = f"select * exclude (visit_id), 'A1' as code, visit_id::int as n from ({query})"
    columns = {"measurement": {"n": "number"} | more.pop("columns", {})}
    found = transformed({"person": people, "measurement": query}, columns, **more)
    return [row["value"] for row in sorted(found.tables["measurement"], key=lambda row: int(row["n"]))]


def test_ordinary_results_arrive_though_one_patient_has_them():
    ordinary = [
        *(
            "Never smoker",
            " NOT  detected",
            "Never smoked tobacco (finding)",
            ">14.0",
            "<= 0.01",
            "≥60",
            "-5.2",
            "1,200",
        ),
        *("5,4", "120/80", "1:160", "2+", "5.4 mmol/L", "250000", "4500000", "1.5e6", "0.20200110", "227761.06"),
    ]
    rows = [("p1", "A test", value, None) for value in ordinary] + [("p1", "Viral load", "1234567", "{copies}/mL")]

    assert results(rows) == [*ordinary, "1234567"]


def test_other_text_leaves_only_if_it_is_listed_or_many_patients_give_it_to_one_question():
    shared = [(id, "Rhythm", "Sinus rhythm", None) for id in SIX[:5]]
    four = [(id, "Rhythm", "Flutter", None) for id in SIX[:4] * 3]
    others = [
        ("p1", "Comment", "Sinus rhythm", None),
        ("p1", "Rhythm", "PACED", None),
        ("p1", "Rhythm", "Torsades", None),
    ]
    listed = {"value": {"kind": "result", "values": ["Paced"], "values_from": "rhythms.name"}}

    left = results(shared + four + others, columns=listed, lists={"rhythms.name": "select 'torsades'"})

    assert left == ["Sinus rhythm"] * 5 + [None] * 12 + [None, "PACED", "Torsades"]


def test_a_surname_is_no_category_however_many_share_it():
    people = "select 'p' || n as person_id, 'Name' || chr(97 + (n % 26)::int) || chr(97 + (n // 26 % 6)::int) as x,"
    people += (
        " 'Clinic ' || chr(97 + (n % 20)::int) as y, if(n < 7, 'Smith', md5(n::varchar)) as z from range(1000) t (n)"
    )

    found = transformed({"person": people}, {"person": dict.fromkeys("xyz", "category")})

    assert set(found.column("person", "x")) == set(found.column("person", "z")) == {None}
    assert len(set(found.column("person", "y")) - {None}) == 20


FOUND = [
    *("2020-01-10", "seen 2020/1/10 at noon", "2020-01-10T09:00:00Z", "1/10/2020", "31.12.2020", "quit 3/4/19"),
    *("January 10, 2020", "10 Jan 2020", "10JAN2020", "10-Jan-20", "since March 2019", "20200110", "03/2019"),
    *("2019-03", "on May 5th", "the 5th of May", "19270202", "02021927", "-1354233600", "aged 95", "a 101-year-old"),
    *("95yoF", "95y3m", "95+y", "95 y.o."),
    *("ann-7001", "see ANN-7001.", "mother is bob-7002, who", "(p1)", "MRN 4400123", "chart/4400123", "02155"),
    *("1b4e28ba-2fa1-11d2-883f-0016d3cca427", "1.2.840.99999999.1.10718064.1201016799052", "999-11-0001", "90210"),
    *("(617) 555-0134", "6175550134", "a@example.org", "www.example.org", "10.1.2.3", "Dr. Quixote", "12 Elm Street"),
]
HARMLESS = ["2 packs a day", "may decline", "10-20 a day", "E11.9", "Marfan 2", "vitamin P1", "2019-2020 season"]


def test_the_searches_hold_back_each_value_even_where_every_patient_shares_it():
    texts = FOUND + HARMLESS

    left = results([(id, "Remark", text, None) for text in texts for id in SIX])

    assert [text for text in left[:: len(SIX)] if text] == HARMLESS


def test_an_age_as_a_result_is_capped_whatever_says_that_it_is_one():
    people = values("person_id, birth_date", [("old", date(1924, 6, 1)), ("young", date(1980, 6, 1))])
    cases = [
        ("old", "Current age", "95", None, "90"),
        ("old", "Time lived", "95.5", "a", "90"),
        ("old", "Age at visit", "1147", "mo", "1080"),
        ("old", "Remark", ">95 years", None, "90"),
        ("old", "Age at onset", "095Y", None, "90"),
        ("old", "Q7", "95", None, "90"),
        ("young", "Q7", "39", None, "39"),
        ("old", "Q8", "1924", None, "1936"),
        ("old", "Age at last birthday", "88", None, None),
        ("old", "Age at first stroke", "60", None, "60"),
        ("old", "Oxygen saturation", "95", "%", "95"),
        ("old", "Weight-for-age percentile", "97", None, "97"),
        ("young", "Gestational age", "280", "d", "280"),
    ]
    rows = [case[:4] for case in cases]

    assert results(rows, people) == [case[4] for case in cases]
    assert results(rows, people, privacy="limited") == [case[2] for case in cases]


def test_a_label_that_ends_as_an_age_might_is_never_rewritten_as_one():
    rooms = {"301A": "301A", "250y": "250y", "102B": "102B", "102A": None, "095Y": None, "103A": "103A"}
    people = values("person_id, room", [(f"{id} {room}", room) for room in rooms for id in SIX])
    kinds = ("category", "code", "result", "unit")
    copies = ", ".join(f"room as as_{kind}" for kind in kinds)
    declared = {f"as_{kind}": {"kind": kind, "values": ["103A"]} for kind in kinds}

    found = transformed({"person": f"select person_id, {copies} from ({people})"}, {"person": declared})

    for name in declared:
        assert Counter(found.column("person", name)) == Counter([*rooms.values()] * len(SIX))


def test_an_old_age_with_one_letter_for_its_unit_does_not_leave_by_being_listed():
    rows = [(f"{age} {id}", date(AS_OF.year - age, 1, 1), "95y", f"{age}A") for age in (95, 39) for id in SIX]
    listed = {"kind": "category", "values": ["95y", "95A", "39A"]}

    found = transformed(
        {"person": values("person_id, birth_date, remark, q7", rows)}, {"person": {"remark": listed, "q7": listed}}
    )

    assert set(found.column("person", "remark")) == {None}
    assert set(found.column("person", "q7")) == {"90", "39A"}


@pytest.mark.parametrize("kind", ["category", "code", "result", "unit"])
def test_an_old_age_in_words_does_not_leave_by_being_listed(kind):
    old = ["aged 95", "95yoF", "a 101-year-old", "Screening at age 92", "Age over 95", "age >95", "AGE_95_99"]
    others = ["aged 45", "over 95", "Adults 18-99 years", "under 100 years", "Age 120 days", "BMI for age >95%"]
    old += ["5 - 95+ years", "5-95+ years", "Bed 4-95yoF", "Aged 95 weekly visit", "Founder 95 years old"]
    others += ["Age 96 hrs", "Age 96-119 months", "6 months to 99 years", "between 18 and 99 years", "05-99 years"]
    texts = old + others
    people = values("person_id, remark", [(f"{id} {text}", text) for text in texts for id in SIX])
    listed = {"person": {"remark": {"kind": kind, "values": texts}}}

    def left(**settings):
        return set(transformed({"person": people}, listed, **settings).column("person", "remark"))

    assert left() == {None, *others}
    assert left(privacy="limited") == set(texts)


def test_a_listed_answer_to_a_question_of_age_is_capped_or_withheld_if_it_is_old():
    answers = {"over 95": None, "95 years": "90", "95-99": "90", "age95": None}
    answers |= {text: text for text in ("85-94", "Age 65-99", "over 65", "Less than 96 hours", "Unknown (99)")}
    answers |= {text: text for text in ("91-120 days", "96 to 119 months", "120-day-old")}
    answers |= {"95-year-old": "90", "95-99 years": "90", "Band 7 - 95+": None}
    listed = {"value": {"kind": "result", "values": list(answers)}}

    assert results([("p1", "Age group", answer, None) for answer in answers], columns=listed) == [*answers.values()]


def test_an_old_age_that_many_share_does_not_leave_as_a_code():
    people = values("person_id, tag", [(f"{id} {tag}", tag) for tag in ("95yoF", "45yoF") for id in SIX])

    found = transformed({"person": people}, {"person": {"tag": "code"}})

    assert set(found.column("person", "tag")) == {None, "45yoF"}


COLUMNS = [
    ("age_today", "age", "104", "90"),
    ("patientage", "number", "104", "90"),
    ("lived", "age", "90.5::double", "90.0"),
    ("age_a", "age", "'104 years'", "90"),
    ("age_b", "age", "'104 days'", "104 days"),
    ("age_band", "age", "'95-99'", "90"),
    ("age_in_days", "age", "38000", "32872"),
    ("age_mos", "age", "104", "104"),
    ("at_birth", {"kind": "age", "unit": "days"}, "280", "280"),
    ("dosage", "number", "'500'", "500.0"),
    ("cost", {"kind": "number", "max": 1e6}, "123456", "123456"),
    ("born_in", "birth_year", "'1920'", "1936"),
    ("home", "postcode", "'02155-1234'", "021"),
    ("home_as_number", "postcode", "2155", "021"),
    ("small_area", "postcode", "'03601'", "000"),
    ("abroad", "postcode", "'SW1A 1AA'", None),
    ("smokes", "flag", "'Y'", "true"),
    ("ends_on", "date", "'9999-12-31'", "9999-12-31"),
    ("born", "category", "date '1980-03-01'", None),
    ("icd", "code", "'S72.001A'", "S72.001A"),
    ("snomed", "code", "'195662009'", "195662009"),
    ("no_snomed", "code", "'195662008'", None),
    ("dosed_in", "unit", "'mg/kg/d'", "mg/kg/d"),
]


def test_a_columns_kind_decides_what_is_done_to_it():
    query = "select 'p1' as person_id, " + ", ".join(f"{given} as {name}" for name, _, given, _ in COLUMNS)
    kinds = {"person": {name: kind for name, kind, _, _ in COLUMNS}}

    found = transformed({"person": query}, kinds)

    assert not found.is_stopped
    assert {name: found.column("person", name) for name, *_ in COLUMNS} == {name: [left] for name, *_, left in COLUMNS}


def test_a_limited_study_keeps_postcodes_and_an_id_joins_the_column_that_it_is_of():
    people = values("person_id, mother, zip", [("ann", None, "02155-1234"), ("bob", "ann", "SW1A 1AA")])

    found = transformed(
        {"person": people},
        {"person": {"mother": {"kind": "id", "of": "person_id"}, "zip": "postcode"}},
        privacy="limited",
    )

    by_zip = {row["zip"]: row for row in found.tables["person"]}
    assert by_zip["SW1A 1AA"]["mother"] == by_zip["02155"]["person_id"] != "ann"


def test_a_column_declared_a_number_stops_the_export_if_any_value_belies_that():
    columns = {
        "contact": "if(n = 1, 6175550134, n + 40)",
        "area": "if(n = 1, 90210, 2155)",
        "padded": "'02155'",
        "north": "42.36877442",
        "copy": "n",
        "month": "month(birth_date)",
        "serial": "birth_date - date '1960-01-01'",
        "zip": "2155",
    }
    listed = ", ".join(f"{value} as {name}" for name, value in columns.items())
    people = f"select n as person_id, date '1980-03-01' + n::int * 40 as birth_date, {listed} from range(1, 6) t (n)"

    found = transformed({"person": people}, {"person": dict.fromkeys(columns, "number")})

    [failed] = [each.message for each in found.checks if each.result == "failed"]
    assert [name for name in columns if f"{name} is declared number, and holds" not in failed] == []


def test_a_models_undeclared_column_is_refused_once_it_is_seen():
    with pytest.raises(TaskFailed, match=r"`person: \{ssn: KIND\}`"):
        transformed({"person": "select 1 as person_id, 2 as ssn"})


def test_a_shift_keeps_the_local_time_of_day_across_a_clock_change():
    taken = """
        select 'p1' as person_id, 'A1' as code, 5 as value,
            timezone('America/New_York', timestamp '2020-01-01 08:30' + to_days(n::int)) as date
        from range(366) t (n)
    """

    found = transformed({"person": PEOPLE, "measurement": taken}, zone="America/New_York")

    in_utc = [datetime.fromisoformat(each + "Z") for each in found.column("measurement", "first_date")]
    local = [each.astimezone(ZoneInfo("America/New_York")) for each in in_utc]
    assert {each.time() for each in local} == {time(8, 30)}
    assert len({each.date() for each in local}) == 366
    assert min(local).year == 2019


def test_what_has_a_span_is_in_when_the_span_overlaps_the_dates():
    people = values("person_id, death_date", [("ann", None), ("bob", date(2012, 1, 1))])
    spans = [
        ("ann", "OPEN", "2010-01-01", None),
        ("ann", "INTO", "2010-01-01", "2015-01-01"),
        ("ann", "OVER", "2010-01-01", "2030-01-01"),
        ("ann", "LAST", "2025-12-31", None),
        ("ann", "ENDS", None, "2016-01-01"),
        ("ann", "PAST", "2010-01-01", "2014-12-31"),
        ("ann", "LATE", "2026-01-01", None),
        ("ann", "NONE", None, None),
        ("bob", "DIED", "2010-01-01", None),
    ]
    rows = f"select *, code as visit_id from ({values('person_id, code, date, end_date', spans)})"
    queries = {"person": people, **dict.fromkeys(("visit", "condition", "drug", "procedure"), rows)}

    found = transformed(queries, dates={"from": "2015-01-01", "to": "2025-12-31"}, privacy="identified")

    kept = {name: set(found.column(name, "code")) for name in queries if name != "person"}
    assert kept["procedure"] == kept["visit"] == {"INTO", "OVER", "LAST", "ENDS"}
    assert kept["condition"] == kept["drug"] == {"OPEN", *kept["visit"]}
    assert found.plan.accounts["condition"].outside_dates == 4
