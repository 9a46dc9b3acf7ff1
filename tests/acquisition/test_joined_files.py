"""Footnotes, second headers and second rows of units are never patients, wherever they fall. Sparse rows are."""

import pytest

from shared.base.problems import Refused
from shared.tabular.sheet import BATCH
from tests.acquisition.tabular import read

HEADER = "patient_id,first_name,last_name,weight\n"
BY_ID = "17,Ann,Roe,60\n"
BY_NAME = "Ann Roe,Ann,Roe,60\n"
anywhere = pytest.mark.parametrize("above", [2, *range(BATCH - 3, BATCH + 1), BATCH + 100, 2 * BATCH + 50])


def assert_in_doubt(row, above, lines, below, setting):
    content = HEADER + row * above + lines + row * below
    with pytest.raises(Refused, match=f"`{setting}`"):
        read(content)
    assert read(content, **{setting: "skip"})[1] == [row.strip().split(",")] * (above + below)
    assert len(read(content, **{setting: "keep"})[1]) > above + below


@anywhere
@pytest.mark.parametrize("note", ["Confidential,,,", "*Died,,,\nPrinted on 2024-01-31,,,", ",* Without deaths,,"])
@pytest.mark.parametrize(("after", "below"), [("", 0), (HEADER, 3)])
def test_a_lone_field_after_a_gap_at_the_end_of_a_part_is_a_note(above, note, after, below):
    assert_in_doubt(BY_NAME, above, f",,,\n{note}\n{after}", below, "note_rows")


@anywhere
@pytest.mark.parametrize(("row", "note"), [(BY_ID, "Clinic B,,,\n"), (BY_NAME, "Source: the EHR,,,\n")])
def test_words_among_ids_or_a_labelled_note_need_no_gap(above, row, note):
    assert_in_doubt(row, above, note, BATCH, "note_rows")


@pytest.mark.parametrize(
    "rows",
    [
        "Glucose,2345-7\nSodium,2951-2\nWhite cell count,\nUrea,3094-0\nBody mass index for age,\n",
        "*1,normal\n*2,none\n*17,\n",
        "Ann Roe,555\n\nMaria de la Cruz Lopez,\nBo Poe,556\n",
        "1,555\n2,556\n\n3,\n",
        "name,Clinic\n",
    ],
)
def test_a_row_may_have_only_its_first_field(rows):
    content = "name,value\n" + rows

    assert len(read(content)[1]) == len(read(content, note_rows="skip")[1]) == rows.count(",")


@anywhere
@pytest.mark.parametrize(
    "again", ["Patient ID,First Name,Last Name,Weight\n", 'PatientID, "FirstName",LastName,weight\n']
)
def test_the_header_may_be_spelt_otherwise_the_second_time(above, again):
    assert len(read(HEADER + BY_ID * above + again + BY_ID * BATCH)[1]) == above + BATCH


@pytest.mark.parametrize("between", ["_", " ", "", ".", "-", "/", " - ", "\u2013"])
@pytest.mark.parametrize("around", ["{}", "'{}'", "[{}]", "{}*", "# {}", "{}:", "{}?"])
def test_no_punctuation_hides_a_second_header_or_its_order(between, around):
    names = [around.format(name.replace("_", between)) for name in HEADER.strip().split(",")]
    again, swapped = ",".join(names), ",".join(names[place] for place in (0, 2, 1, 3))

    for first, second in ((HEADER.strip(), again), (again, HEADER.strip())):
        assert len(read(f"{first}\n{BY_ID}{second}\n{BY_ID}", header_rows="skip")[1]) == 2
    with pytest.raises(Refused, match="in another order"):
        read(f"{HEADER}{BY_ID}{swapped}\n{BY_ID}")


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ('"","a","b"', '\ufeff"","a","b"'),
        ("patient_id,weight_kg,dob", "Patient-ID,Weight (kg),D.O.B."),
        ("id,Start Date,Start Date", "id,start_date,start_date"),
        ('"Patient\nID","First\nName","Last\nName"',) * 2,
    ],
)
def test_a_header_that_differs_only_in_what_parts_its_words_is_the_same(first, second):
    assert len(read(f"{first}\n1,x,y\n{second}\n2,x,y\n")[1]) == 2


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("id,name,HbA1c (%)", "id,name,HbA1c"),
        ("id,name,HbA1c", "id,name,HbA1c (mmol/mol)"),
        ("id,Cost $,Fee $", "id,Cost €,Fee €"),
        ("id,ER+,PR+", "id,ER,PR"),
        ("T,N,M", "T?,N?,M?"),
        ("id,Na,K", "id,Na+,K+"),
        ("id,name,result", "id,name,result (+/-)"),
    ],
)
def test_a_line_that_differs_from_the_header_in_a_sign_or_a_unit_is_in_doubt(first, second):
    content = f"{first}\n1,x,y\n{second}\n2,x,y\n"

    with pytest.raises(Refused, match="`header_rows`"):
        read(content)
    assert [len(read(content, header_rows=choice)[1]) for choice in ("skip", "keep")] == [2, 3]


@anywhere
@pytest.mark.parametrize(
    "again",
    [
        'MRN,\t"first_name",last_name,kg\n',
        "mrn,given,last_name,weight\n",
        "MRN #,first_name,last_name,weight (kg)\n",
        "patient_id,first_name,last_name,weight %\n",
        "patient_id,first_name,last_name,weight $\n",
    ],
)
def test_a_second_header_with_columns_renamed_is_in_doubt(above, again):
    assert_in_doubt(BY_ID, above, again, BATCH, "header_rows")


@pytest.mark.parametrize("names", [("ER+", "ER-"), ("<65", ">=65"), ("Visits #", "Visits %"), ("Weight*", "Weight")])
def test_names_that_differ_only_in_a_sign_are_told_apart(names):
    first, second = names

    with pytest.raises(Refused, match="in another order"):
        read(f"id,{first},{second}\n1,2,5\nid,{second},{first}\n3,4,9\n")


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (HEADER.strip(), "mrn,last_name,first_name,weight"),
        ("id,weight,height,HbA1c (%)", "id,height,weight,HbA1c"),
        ("id,name,Na,K", "id,name,K+,Na+"),
        ("weight,height,Start Date,Start Date", "height,weight,start_date,start_date"),
    ],
)
def test_a_renamed_header_is_not_skipped_if_its_columns_have_moved(first, second):
    with pytest.raises(Refused, match="in another order"):
        read(f"{first}\n{BY_ID}{second}\n{BY_ID}", header_rows="skip")


@pytest.mark.parametrize(
    "content",
    [
        "id,white,black,asian\n1,White,,\n2,White,Black,Asian\n",
        "name,inpatient,emergency,urgent\nAnn,Inpatient,,\nBo,Inpatient,Emergency,\n",
        "A,B\nO,A\nA+,B-\n",
        *(f"name,ER,PR\nAnn,,\nBo,ER{sign},PR{sign}\n" for sign in ("-", "\u2212", "\u2013", "±", "↓", "(-)")),
        "id,white,black\nP1,White,\nP2,White,Black\n",
        "#,Yes,No\n1,Yes,\n,Yes,No\n",
        "id,code,description,type\n1,dob,Date of birth,date\n2,code,Description,text\n",
    ],
)
def test_a_row_may_hold_the_names_of_its_columns(content):
    assert len(read(content)[1]) == len(read(content, header_rows="skip")[1]) == 2


@pytest.mark.parametrize(
    ("first", "second"),
    [(",kg,cm\n", ",Kg,cm,\n"), ("", ",kg,cm\n"), ("", "n/a,lb,inches\n"), ("", ",pounds,inches\n")],
)
def test_a_second_part_may_have_a_row_of_units(first, second):
    content = f"id,weight,height\n{first}1,60,170\n2,70,180\nid,weight,height\n{second}3,80,190\n"

    with pytest.raises(Refused, match="`units_row`"):
        read(content)
    assert [row[0] for row in read(content, units_row="skip")[1]] == ["1", "2", "3"]


@pytest.mark.parametrize(
    "row", ["p2,(pending),mg", ",(pending),p2", "Potassium,(haemolysed),mmol/L", "Cy,N/D,", "Patient/a1,(pending),"]
)
def test_a_second_part_may_begin_with_a_row_that_has_a_unit(row):
    content = f"id,result,unit\np1,5,mg\np3,7,mg\nid,result,unit\n{row}\n"

    assert len(read(content)[1]) == len(read(content, units_row="skip")[1]) == 3


@pytest.mark.parametrize("row", ["p3,refused,", "Cy Doe,NA,NA", "Cy Doe,-,-"])
def test_a_second_part_need_not_repeat_the_units(row):
    content = f"id,weight,height\n,kg,cm\np1,60,170\np2,70,180\nid,weight,height\n{row}\n"

    assert len(read(content, units_row="skip")[1]) == 3


@pytest.mark.parametrize("units", [",yyyy-mm-dd,lb", "Units:,,lb", ",date,lb"])
def test_a_word_beside_other_units_does_not_make_them_a_row(units):
    first = "id,date,weight\n,,kg\np1,2020-01-01,60\np2,2020-01-02,70\n"

    with pytest.raises(Refused, match="other units"):
        read(f"{first}id,date,weight\n{units}\np3,2020-01-03,150\n", units_row="skip")


def test_a_unit_with_a_digit_is_no_id():
    with pytest.raises(Refused, match="other units"):
        read("bsa,weight\nm2,kg\n1.8,60\n1.9,70\nbsa,weight\nm2,lb\n1.7,150\n", units_row="skip")


@pytest.mark.parametrize(
    "units", [",lb,in", ",lb,ft", ",pounds,inches", "n/a,lb,in", "kg/m2,st,ft", "m2,kg,cm", "x10^9,kg,cm", ",kg,hands"]
)
def test_a_second_part_in_other_units_is_refused(units):
    content = f"id,weight,height\n,kg,cm\n1,60,170\n2,70,180\nid,weight,height\n{units}\n3,180,70\n"

    with pytest.raises(Refused, match=r"^t.csv:6: .*other units"):
        read(content, units_row="skip")
