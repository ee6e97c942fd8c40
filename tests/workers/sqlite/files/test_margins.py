"""Rows of totals and of units are no data, and rows that only resemble them are."""

import pytest

HEADER = "id,item,mass,price\n"
BODY = "1,apple,10,1.5\n2,pear,25,2.5\n3,plum,7,4.25\n"
ROWS = [(1, "apple", 10, 1.5), (2, "pear", 25, 2.5), (3, "plum", 7, 4.25)]


@pytest.mark.parametrize(
    "last",
    [
        *("Total,,42,8.25", ",Grand total:,,8.25", "합계,,42,8.25", ",,42,8.25", "Yhteensä,,42,8.25"),
        *(",Total for May,42,$8.25", "Total,,42,8.26", "Total,,42,100%", "Total,3,42,8.25", "Total,,42,8.25\n,,,\n"),
    ],
)
def test_a_last_row_of_sums_is_left_out(desk, last):
    assert "left out line 5, a row of totals" in " ".join(desk.load(HEADER + BODY + last).notes)
    assert desk.sql("SELECT * FROM t") == ROWS
    assert len(desk.read(None, keep_all_rows=True)[1]) >= 4


@pytest.mark.parametrize(
    ("content", "is_pointed_out"),
    [
        ("name,n\nShell,50\nBP,70\nTotal,90\n", True),
        ("id,name\n1,Shell\n2,BP\n3,Total\n", True),
        ("name,n\nAlien,1\nHeat,2\nTotal Recall,3\n", True),
        ("name,n\nx,10\ny,20\n,30\n", True),
        ("name,n\nx,1\ny,2\nz,4\nAll of them,7\n", True),
        ("n\n1\n2\n3\n6\n", True),
        ("name,a,b\nx,1,10\ny,2,20\nz,3,30\n", False),
        ("name,n\nx,0\ny,0\nz,0\n,0\n", False),
        ("name,n\nTotal,5\n", False),
    ],
)
def test_a_last_row_that_may_be_data_is_kept(desk, content, is_pointed_out):
    result = desk.load(content)
    assert result.inserted == content.count("\n") - 1
    assert any("looks like a row of totals" in note for note in result.notes) == is_pointed_out


def test_totals_are_checked_against_the_whole_of_a_long_file(desk):
    content = "item;price\n;EUR\n" + "x;1.000,50\n" * 30_000 + "skipped;5\n"
    assert desk.load(content + "Summe;30.015.000,00\n", skip_lines=[30_003]).inserted == 30_000
    assert desk.sql("SELECT sum(price) FROM t") == [(30_015_000,)]


def test_totals_are_found_above_a_footer(desk):
    assert len(desk.read(HEADER + BODY + "Total,,42,8.25\nPrinted today\n")[1]) == 4
    assert desk.sql("SELECT sum(mass) FROM t") == [(42,)]


def test_json_keeps_its_totals_and_says_how_to_leave_them_out(desk):
    content = '[{"k": "x", "n": 1}, {"k": "y", "n": 4}, {"k": "Total", "n": 5}]'
    assert "skip_lines=[-1]" in desk.load(content, "a.json").notes[-1]
    assert desk.read(content, "a.json", skip_lines=[-1])[1] == [("x", 1), ("y", 4)]


@pytest.mark.parametrize("units", [",,kg,EUR", "-,-,[kg],(per box)", "Unit,,m/s²,€/kg", ",,°C,", ",,stone,%"])
def test_a_row_of_units_is_left_out(desk, units):
    assert "left out line 2, a row of units" in " ".join(desk.load(f"{HEADER}{units}\n{BODY}").notes)
    assert desk.sql("SELECT * FROM t") == ROWS
    assert len(desk.read(None, keep_all_rows=True)[1]) == 4


@pytest.mark.parametrize(
    "first", [",,N/A,N/A", ",,(none),", ",fig,kg,EUR", "0,,kg,EUR", ",,TBD,", ",m,,", ",,A,", "-,-,-,-"]
)
def test_a_first_row_that_may_be_data_is_kept(desk, first):
    assert desk.load(f"{HEADER}{first}\n{BODY}").inserted == 4


def test_one_column_has_nothing_to_tell_a_unit_from_a_value(desk):
    assert desk.load("grade\nA\n1\n2\n").inserted == 3


@pytest.mark.parametrize("repeats", [1, 10_000])
def test_rows_are_skipped_from_the_end_whatever_they_hold(desk, repeats):
    content = HEADER + BODY * repeats + "a,footer,with,too,many,fields\nPage 1\n\n"
    assert "has 6 fields" in desk.refusal(desk.load, content, skip_lines=[-1])
    assert desk.read(content, skip_lines=[-1, -2])[1] == ROWS * repeats


def test_a_line_that_cannot_be_skipped_is_not_ignored(desk):
    assert "no row of data starts, such as 9" in desk.load(HEADER + BODY, skip_lines=[9]).notes[-1]
    for line in (0, -101):
        with pytest.raises(ValueError, match="skip_lines"):
            desk.load(None, skip_lines=[line])
