"""A file as people save it gives the clean table, or a message that names the line, the cause and the setting."""

import csv
import gzip
import io
from datetime import date, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shared.base.problems import Refused
from shared.sources.values import BadValue, ValueFormat, rule_for
from tests.acquisition.tabular import read, workbook

CLEAN = 'id,zip,name\n1,007,NA\n2,,"Ng, ""Z""\nZoë"\n'
TABLE = (["id", "zip", "name"], [["1", "007", "NA"], ["2", None, 'Ng, "Z"\nZoë']])


def with_delimiter(delimiter):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows([TABLE[0], *TABLE[1]])
    return text.getvalue()


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.rstrip(),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        *map(with_delimiter, ";\t|^~\x01"),
        "sep=;\n" + with_delimiter(";"),
        "Patients, by name\n\n" + with_delimiter(";"),
        "Patient list,,\n,,\n" + CLEAN,
        "Patients\n" + CLEAN,
        "Report\nExported:,2025-01-01\n\n" + CLEAN,
        "\n\n" + CLEAN.replace("NA\n", "NA\n\n , ,\n") + ",,\n\n",
        CLEAN.replace("id,zip,name", ' ID,"Zip ",NAME'),
        CLEAN.replace("NA\n", "NA\n\ufeffid,zip,name\n"),
        CLEAN.replace("NA\n", 'NA\n\ufeff"id","zip","name"\n'),
        CLEAN.replace("NA\n", "NA,,\n").replace("name", "name,"),
        ',id,zip,name\n,1,007,NA\n,2,,"Ng, ""Z""\nZoë"\n',
        'id, zip, name\n1, 007, NA\n2, , "Ng, ""Z""\nZoë"\n',
    ],
)
def test_a_file_as_people_save_it_gives_the_clean_table(content):
    assert read(content) == TABLE


@pytest.mark.parametrize(
    ("content", "line", "words"),
    [
        ("id,name\n1,Zebulon,x\n", 2, "3 fields and the header has 2"),
        ("id,name\nZebulon,a,x\nb,c,d\ne,f,g\n", 2, "3 fields and the header has 2"),
        ('id,name\n1,"a\nb"\nZebulon\n', 4, "1 field and the header has 2"),
        ('id,name\n1,"Zebulon\n2,b\n', 2, "never closes"),
        ('id,name\n1,"Zebulon\n2,"b"\n', 2, "closing quote on line 3"),
        ("id,name\n1,a\n2,Zebulon é\n".encode("cp1252"), 3, "`encoding`"),
        (b"id,name\n" + b"1,a\n" * 100_000 + b"2,\xe9\n", 100_002, "not UTF-8"),
        ("id,name\n1,Zebulon\n".encode("utf-16"), 1, "utf-16"),
        ("1,Zebulon\n2,b\n", 1, "`header_line`"),
        ("name\nZebulon, A\nRoe, B\n", 1, "a title, or the name of the only column"),
        ("name\na\nb\nc\nZebulon, A\n", 1, "`header_line`"),
        ("full name\na\nZebulon,A,Jr\n", 1, "`header_line`"),
        ("id,name\np1,a\n\np2,Zebulon,A\np3,b\n", 4, "3 fields and the header has 2"),
        ("All patients\n\nname\nZebulon\n", 1, "`header_line`"),
        ("id,last name\n1,a\nLast name,ID\nZebulon,2\n", 3, "the header again, with its columns in another order"),
        ("id,,name\n1,Zebulon,a\n", 2, "column 2 has a value here, and no name"),
        ('id\tunit\n1\tZebulon\n2\t"\n3\tb\n4\t"\n5\tc\n', 3, "closes on line 5, and these lines look like rows"),
        ('id,note\n1,Zebulon\n2,"tall\n3,b\n4,c\n5,5\' 10"\n', 3, "`quoted: false`"),
        ('id,name,note\n1,"Zebulon, A","tall\n2,b,5\' 10"\n', 2, "`quoted: true`"),
        ("id,name\n" + "1,a\n" * 600 + '2,"\n\n3,"\n', 602, "closes on line 604"),
        ("id:name\n1:Zebulon\n2:b\n", 1, "`delimiter`"),
        ("id,name,cost\n1,Zebulon,5\nSum,,5\n", 3, "`total_rows`"),
        ("id,cost\nZebulon,5\nTotal (2 rows),5\n", 3, "`total_rows`"),
        ("id,name,cost\n1,Zebulon,5\n,Grand total:,$5.00\n", 3, "`total_rows`"),
        ("name\nZebulon\n(1 row)\n", 3, "`total_rows`"),
        ("code,low,high\n,mg/dL,mg/dL\nZebulon,1,2.5\n", 2, "`units_row`"),
        ("drug,dose\nname,mg\nZebulon,5\n", 2, "`units_row`"),
        ("drug,cost\n,$\nZebulon,5\n", 2, "`units_row`"),
        ("drug,dose\n----,----\nZebulon,5\n", 2, "`units_row`"),
        ("drug,dose\n(text),(mg)\n", 2, "`units_row`"),
        ("a,b;c\n1,2;3\n", 1, "`delimiter`"),
        ("id,name,cost\n1,Zebulon,5\nTotal,,5\n", 3, "`total_rows`"),
        ("", 1, "empty"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_what_is_in_doubt_is_refused_without_a_value(content, line, words):
    with pytest.raises(Refused) as raised:
        read(content)
    (problem,) = raised.value.problems

    assert (problem.path, problem.line) == ("t.csv", line)
    assert words in problem.message
    assert "zebulon" not in problem.message.lower()


@pytest.mark.parametrize(
    ("content", "settings", "table"),
    [
        ("n\né\n".encode("cp1252"), {"encoding": "cp1252"}, (["n"], [["é"]])),
        ("a\tb\né\t1\n".encode("utf-16"), {"encoding": "utf-16"}, (["a", "b"], [["é", "1"]])),
        (gzip.compress(CLEAN.encode(), mtime=0), {"path": "t.csv.gz"}, TABLE),
        ("Names\nlast,first\na,b\n", {"header_line": 2}, (["last", "first"], [["a", "b"]])),
        ("a,b;c\n1,2;3\n", {"delimiter": ";"}, (["a,b", "c"], [["1,2", "3"]])),
        ('a\tb\n"x\t5" y\n', {"quoted": False}, (["a", "b"], [['"x', '5" y']])),
        ('a,b\n1,"x\ny,z"\n', {"quoted": True}, (["a", "b"], [["1", "x\ny,z"]])),
        ("a:b\n1:2\n", {"delimiter": ":"}, (["a", "b"], [["1", "2"]])),
        ("id^name\n1^Doe, J\n2^Roe, A\n", {}, (["id", "name"], [["1", "Doe, J"], ["2", "Roe, A"]])),
        ("name\nDoe^J\nRoe^A\nPoe^E\n", {}, (["name"], [["Doe^J"], ["Roe^A"], ["Poe^E"]])),
        ("a,b\n,ref\nx,5\n", {"units_row": "skip"}, (["a", "b"], [["x", "5"]])),
        ("a,b\nw,4\nx,5\n", {"units_row": "skip"}, (["a", "b"], [["w", "4"], ["x", "5"]])),
        ("a,b\nw,mg\nx,5\n", {"units_row": "keep"}, (["a", "b"], [["w", "mg"], ["x", "5"]])),
        ("a,b\nw,n/a\nx,5\n", {}, (["a", "b"], [["w", "n/a"], ["x", "5"]])),
        ("a,b\n1,2\n(1 row)\n", {"total_rows": "skip"}, (["a", "b"], [["1", "2"]])),
        ("a,b\nSum,1980-01-02\nTotal protein,7\n", {}, (["a", "b"], [["Sum", "1980-01-02"], ["Total protein", "7"]])),
        ("a,A,a_2\n1,2,3\n", {}, (["a", "a_3", "a_2"], [["1", "2", "3"]])),
        ("a,b\n1\n", {"short_rows": True}, (["a", "b"], [["1", None]])),
        ('a,b\n"5\\" \\\\",c\\d\n', {"backslash_escapes": True}, (["a", "b"], [['5" \\', "c\\d"]])),
        ("a,b,c\nTotal,,5\n", {"total_rows": "skip"}, (["a", "b", "c"], [])),
        ("a,b,c\nTotal,,5\n", {"total_rows": "keep"}, (["a", "b", "c"], [["Total", None, "5"]])),
        ("a,b\n,mg\nx,1\na,b\n,mg\ny,2\n", {"units_row": "skip"}, (["a", "b"], [["x", "1"], ["y", "2"]])),
        (",a\n0,x\n,a\n0,y\n", {"header_line": 1}, (["column_1", "a"], [["0", "x"], ["0", "y"]])),
        (",a,2024\n0,#x,5'2\"\n", {}, (["column_1", "a", "2024"], [["0", "#x", "5'2\""]])),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_setting_decides_it(content, settings, table):
    assert read(content, **settings) == table


@pytest.mark.parametrize("path", ["t.csv.gz", "t.xlsx", "t.parquet"])
def test_a_file_that_was_cut_short_is_refused(path):
    with pytest.raises(Refused, match="not a whole"):
        read(gzip.compress(CLEAN.encode())[:-5], path)


@given(
    st.lists(st.lists(st.text('a1 ,;"\n\\.é', max_size=4), min_size=3, max_size=3), max_size=6), st.sampled_from(",;\t")
)
def test_no_row_is_skipped_or_merged(rows, delimiter):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows([["x", "y", "z"], *rows])

    assert read(text.getvalue(), quoted=True) == (
        ["x", "y", "z"],
        [[each or None for each in row] for row in rows if "".join(row).strip()],
    )


def test_a_workbook_gives_what_its_cells_show():
    rows = [
        ["Patient list"],
        [],
        ["ID", "Zip", "Born", "Seen", "Dose", "Ok", "Took"],
        [1.0, 2155, date(1980, 1, 2), datetime.fromisoformat("2025-01-01"), 0.1 + 0.2, True, timedelta(hours=30)],
        [],
        ["007", "NA"],
    ]

    assert read(workbook(data=rows), "t.xlsx") == (
        ["id", "zip", "born", "seen", "dose", "ok", "took"],
        [["1", "02155", "1980-01-02", "2025-01-01 00:00:00", "0.3", "true", "30:00:00"], ["007", "NA", *[None] * 5]],
    )


def test_a_workbook_leaves_out_no_sheet_or_formula_silently():
    two = workbook(first=[["a"], [1]], second=[["b"], ["=1+1"]])

    assert read(two, "t.xlsx", sheet="first") == (["a"], [["1"]])
    with pytest.raises(Refused, match="2 sheets in use; `sheet`"):
        read(two, "t.xlsx")
    with pytest.raises(Refused, match="formula in A2 has no result"):
        read(two, "t.xlsx", sheet="second")


@pytest.mark.parametrize(
    ("kind", "written", "value_format", "expected"),
    [
        ("date", "2024/1/2", {}, "2024-1-2"),
        ("date", "20240102", {}, "20240102"),
        ("date", "31.01.2024", {}, "2024-01-31"),
        ("date", "1/31/2024", {}, "2024-1-31"),
        ("date", "2nd Jan 2024", {}, "2 Jan 2024"),
        ("timestamp", "1/2/2024 3:04 PM", {"date_order": "dmy"}, "2024-2-1 3:04 PM"),
        ("date", "01/02/2024", {"date_order": "mdy"}, "2024-01-02"),
        ("date", "01/02/2024", {}, BadValue("`date_order`")),
        ("date", "01/02/54", {"date_order": "mdy"}, BadValue("century")),
        ("date", "02-Jan-54", {}, BadValue("four digits")),
        ("date", "45000", {}, BadValue("not a date")),
        ("date", "today", {}, BadValue("not a date")),
        ("numeric", "1,234.5", {}, "1234.5"),
        ("numeric", "1 234.5", {}, "1234.5"),
        ("numeric", "1.234", {}, "1.234"),
        ("numeric", "1.234,5", {"decimal": ","}, "1234.5"),
        ("numeric", "1,234", {"decimal": "."}, "1234"),
        ("numeric", "1,234", {"decimal": ","}, "1.234"),
        ("numeric", "1,234", {}, BadValue("`decimal`")),
        ("numeric", "1,5", {}, BadValue("`decimal`")),
        ("numeric", "1.234,5", {}, BadValue("`decimal`")),
        ("numeric", "1.234", {"continental": True}, BadValue("`decimal`")),
        ("numeric", "1.5", {"decimal": ","}, BadValue("`decimal")),
        ("numeric", "1,5", {"decimal": "."}, BadValue("`decimal")),
        ("numeric", "NA", {}, BadValue("`nulls`")),
        ("integer", "12.0", {}, "12"),
        ("integer", "12.000", {}, BadValue("`decimal`")),
        ("integer", "12.5", {}, BadValue("whole")),
        ("bigint", "1e+05", {}, "100000"),
        ("bigint", "1.2e+07", {}, "12000000"),
        ("bigint", "1.2345E7", {}, "12345000"),
        ("bigint", "1.23456789012E+11", {}, "123456789012"),
        ("bigint", "1.23457E+15", {}, BadValue("last digits are lost")),
        ("bigint", "1E+12", {}, BadValue("last digits are lost")),
        ("numeric(20,0)", "1,23457E+15", {"decimal": ","}, BadValue("last digits are lost")),
        ("bigint", "1e999999999", {}, BadValue("out of range")),
        ("numeric", "1.23457E+15", {}, "1.23457E+15"),
        ("numeric(5,2)", "0.004", {}, BadValue("more digits than numeric.5,2. keeps.*`round: true`")),
        ("numeric(5,2)", "0.2500", {}, "0.2500"),
        ("numeric(5)", "2.5", {}, BadValue("`round: true`")),
        ("numeric(5,-2)", "150", {}, BadValue("`round: true`")),
        ("numeric(5,2)[]", "{1,0.004}", {}, BadValue("`round: true`")),
        ("real", "0.1", {}, "0.1"),
        ("real", "16777217", {}, BadValue("`round: true`")),
        ("float", "0.10000000000000001", {}, "0.10000000000000001"),
        ("float", "9007199254740993", {}, BadValue("`round: true`")),
        ("timestamp", "2024-01-31 10:00:00.1234560", {}, "2024-01-31 10:00:00.1234560"),
        ("timestamp", "2024-01-31 10:00:00.1234567", {}, BadValue("fraction of a second")),
        ("time(0)", "10:00:00.5", {}, BadValue("fraction of a second")),
    ],
)
def test_dates_and_numbers_are_read_in_one_way_or_not_at_all(kind, written, value_format, expected):
    clean = rule_for(kind, ValueFormat(**value_format)).clean
    if isinstance(expected, BadValue):
        with pytest.raises(BadValue, match=str(expected)):
            clean(written)
    else:
        assert clean(written) == expected


def test_a_column_has_its_dates_one_way_round():
    clean = rule_for("date", ValueFormat()).clean

    assert [clean("13/01/2024"), clean("02/02/2024")] == ["2024-01-13", "2024-02-02"]
    with pytest.raises(BadValue, match=r"day first and dates with the month first.*`date_order`"):
        clean("01/13/2024")
