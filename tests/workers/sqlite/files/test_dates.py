"""Dates in text become ISO 8601 where they have one reading."""

import pytest


def table(*cells):
    return "id;day\n" + "".join(f"x;{cell}\n" for cell in cells)


def days(desk):
    return [day for (day,) in desk.sql("SELECT day FROM t")]


@pytest.mark.parametrize(
    "cells",
    [
        ("31/01/2024", "02/11/2024"),
        ("1/31/2024", "11/2/2024"),
        ("31.01.2024", "02.11.2024"),
        ("31. 1. 2024", "2. 11. 2024"),
        ("01-31-2024", "11-02-2024"),
        ("2024/01/31", "2024/11/02"),
        ("2024. 1. 31.", "2024. 11. 2."),
        ("2024년 1월 31일", "2024년 11월 2일"),
        ("2024年1月31日", "2024年11月2日"),
        ("2024-1-31", "2024-11-2"),
        ("31 Jan 2024", "2 Nov 2024"),
        ("31-JAN-2024", "02-NOV-2024"),
        ("31JAN2024", "02NOV2024"),
        ("31st January 2024", "2nd November 2024"),
        ("Jan 31, 2024", "Nov 2, 2024"),
        ("Wednesday, January 31, 2024", "Saturday, November 2, 2024"),
    ],
    ids=lambda cells: cells[0],
)
def test_one_spelling_with_one_reading_becomes_iso_8601(desk, cells):
    assert 'column "day" has its dates as ISO 8601' in desk.load(table(*cells, "")).notes[-1]
    assert days(desk) == ["2024-01-31", "2024-11-02", None]
    desk.read(None, types={"day": "TEXT"})
    assert days(desk) == [*cells, None]


@pytest.mark.parametrize(
    ("cell", "iso"),
    [
        ("31/01/2024 9:05", "2024-01-31T09:05:00"),
        ("1/31/2024 12:05:07 AM", "2024-01-31T00:05:07"),
        ("1/31/2024, 12:05\u202fpm", "2024-01-31T12:05:00"),
        ("31.01.2024 23:59:59.120", "2024-01-31T23:59:59.120"),
        ("Wed, 31 Jan 2024 09:05:00 +0900", "2024-01-31T09:05:00+09:00"),
        ("31.12.9999", "9999-12-31"),
        ("05/05/2024", "2024-05-05"),
    ],
)
def test_a_time_comes_along_in_a_form_that_sqlite_reads(desk, cell, iso):
    desk.load(table(cell))
    assert desk.sql("SELECT day, julianday(day) > 0 FROM t") == [(iso, 1)]


@pytest.mark.parametrize(
    ("cells", "cause", "order", "settled"),
    [
        (("01/02/2024", "03/04/2024"), "day or the month first", "dmy", ["2024-02-01", "2024-04-03"]),
        (("01/02/2024", "03/04/2024"), "day or the month first", "mdy", ["2024-01-02", "2024-03-04"]),
        (("1/31/24", "2/1/70"), "year of two digits", "mdy", ["2024-01-31", "1970-02-01"]),
        (("24.01.31", "24.02.01"), "year of two digits", "ymd", ["2024-01-31", "2024-02-01"]),
        (("31-Jan-24",), "year of two digits", "dmy", ["2024-01-31"]),
        (("1/31/2024", "02.11.2024"), "two ways", "mdy", ["2024-01-31", "2024-02-11"]),
        (("2024-01-02", "31/01/2024"), "two ways", "dmy", ["2024-01-02", "2024-01-31"]),
    ],
)
def test_two_readings_stay_as_typed_until_the_order_is_given(desk, cells, cause, order, settled):
    note = desk.load(table(*cells)).notes[-1]
    assert cause in note and f'"{order}"' in note and days(desk) == list(cells)
    desk.read(None, date_order=order)
    assert days(desk) == settled


@pytest.mark.parametrize("odd", ["31/02/2024", "01/31/2024", "soon", "31/01/2024 25:00"])
def test_one_value_that_does_not_fit_keeps_the_column_as_typed_wherever_it_is(desk, odd):
    cells = ["31/01/2024"] * 20_000 + [odd]
    assert f'"{odd}" on line 20002' in " ".join(desk.load(table(*cells)).notes)
    assert days(desk) == cells


def test_the_last_row_of_a_long_file_settles_the_order(desk):
    desk.load(table(*["01/02/2024"] * 20_000, "n/a", "13/02/2024"), null_values=["n/a"])
    assert set(days(desk)) == {"2024-02-01", None, "2024-02-13"}


def test_an_order_that_the_file_contradicts_is_refused(desk):
    refusal = desk.refusal(desk.load, table("01/02/2024", "31/01/2024"), date_order="mdy")
    assert refusal.startswith('bad_file: "31/01/2024" on line 3')


@pytest.mark.parametrize("content", ["version\n2024.1.15\n", "v\n1.2.10\n", "v\n12-05-4711\n", "v\n2024-01-31 09:05\n"])
def test_what_needs_no_conversion_gets_none_and_no_note(desk, content):
    assert "date" not in " ".join(desk.load(content, date_order="dmy").notes)
    assert desk.sql("SELECT * FROM t") == [(content.split("\n")[1],)]


def test_json_keeps_its_text_unless_the_order_is_given(desk):
    assert 'date_order "dmy"' in desk.load('[{"day": "31/01/2024"}]', "a.json").notes[-1]
    assert days(desk) == ["31/01/2024"]
    assert desk.read(None, "a.json", date_order="dmy")[1] == [("2024-01-31",)]


@pytest.mark.parametrize(
    ("declared", "held", "added"),
    [
        ("TEXT", ["2023-05-06"], "2024-01-31T09:05:00"),
        ("TEXT", ["2023-05-06 10:00:00", "?"], "2024-01-31 09:05:00"),
        ("DATE", ["06/05/2023"], "31/01/2024 9:05"),
        ("TEXT", ["some day"], "31/01/2024 9:05"),
        ("DATETIME", [], "2024-01-31T09:05:00"),
        ("TEXT", [], "31/01/2024 9:05"),
    ],
)
def test_an_append_follows_what_the_column_holds(desk, declared, held, added):
    desk.sql(f"CREATE TABLE t(id, day {declared})")
    for day in held:
        desk.sql("INSERT INTO t VALUES (0, ?)", day)
    desk.load(table("n/a", "31/01/2024 9:05"), if_exists="append")
    assert days(desk) == [*held, "n/a", added]


def test_dates_with_two_readings_are_not_put_among_iso_dates(desk):
    desk.load(table("31/01/2024"))
    assert "give date_order" in desk.refusal(desk.load, table("01/02/2024"), if_exists="append")
    desk.load(None, if_exists="append", date_order="dmy")
    assert days(desk) == ["2024-01-31", "2024-02-01"]
