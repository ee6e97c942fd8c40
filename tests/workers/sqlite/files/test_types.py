"""A column is a number only if nothing is lost."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from keepline.workers.sqlite.files.numbers import parse, parse_all


def column(desk, cells, name="v", separator=",", **arguments):
    content = f"k{separator}{name}\n" + "".join(f'x{separator}"{cell}"\n' for cell in cells)
    return [value for _, value in desk.read(content, **arguments)[1]]


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1", "", "-9223372036854775808"], [1, None, -(2**63)]),
        (["1.50", "2", ".5", "1E+03", "+0.5"], [1.5, 2.0, 0.5, 1000.0, 0.5]),
        (["0.30000000000000004", "0.10000000000000001"], [0.1 + 0.2, 0.1]),
        (["1,234.5", "12,000"], [1234.5, 12000.0]),
        (["1,234"], [1234]),
        (["1.234"], [1.234]),
        (["1.234,5", "12.000"], [1234.5, 12000.0]),
        (["1\u202f234,5", "1 234,5"], [1234.5, 1234.5]),
        (["1'234.50"], [1234.5]),
        (["(19.99)", "19.99-", "−１.５"], [-19.99, -19.99, -1.5]),
    ],
)
def test_numbers_in_their_usual_spellings(desk, cells, values):
    assert repr(column(desk, cells)) == repr(values)


@pytest.mark.parametrize("separator", ",;")
@pytest.mark.parametrize(
    "cell",
    [
        "01234",
        "12345678901234567890",
        "+821012345678",
        "010-1234-5678",
        "555 123 456",
        "192.168.100.200",
        "12E3",
        "1E5",
        "1e999",
        "1e-999",
        "NaN",
        "null",
        "true",
        "0x1F",
        "1_000",
        "0.12345678901234567890123",
        "31.01.2024",
        "2024-01-31",
        "15%",
        "$5",
        "(1)",
        "١٢٣",
        "1,2,3",
        "1],[2",
        "-",
    ],
)
def test_one_value_that_is_no_number_keeps_the_column_as_typed(desk, cell, separator):
    assert column(desk, ["7", cell], separator=separator) == ["7", cell]


def test_an_integer_that_a_double_would_round_is_not_put_among_reals(desk):
    assert column(desk, ["9007199254740993", "1.5"]) == ["9007199254740993", "1.5"]


def test_phone_numbers_and_versions_are_known_by_their_column(desk):
    assert column(desk, ["4155550123"], "Home phone") == ["4155550123"]
    assert column(desk, ["1.9", "1.10"], "os_version") == ["1.9", "1.10"]
    assert column(desk, ["4155550123"], "phone_bytes") == [4155550123]


def test_other_columns_settle_the_decimal_mark(desk):
    assert desk.read("a;b\n1.234;2,5\n")[1] == [(1234, 2.5)]
    assert desk.read("a;b\n1.234;2.5\n")[1] == [(1.234, 2.5)]
    assert desk.read('a,b\n"1,2",2.5\n')[1] == [("1,2", 2.5)]


def test_the_last_row_of_a_long_file_still_decides(desk):
    result = desk.load("a;b;c;d\n" + "1.50;7;;1.000\n" * 20_000 + "n/a;0,5;3;2,5\n")
    assert [column.type for column in result.columns] == ["TEXT", "REAL", "INTEGER", "REAL"]
    assert desk.sql("SELECT count(*), * FROM t GROUP BY a") == [
        (20_000, "1.50", 7, None, 1000),
        (1, "n/a", 0.5, 3, 2.5),
    ]
    assert 'column "a" stays text, because of "n/a" on line 20002' in result.notes


def test_the_caller_can_name_types_nulls_and_lines_to_skip(desk):
    content = "month,code,price\n,,EUR\n01,7,n/a\n02,8,2.5\nTotal,,2.5\n"
    fixes = {"types": {"Month": "INTEGER", "code": "TEXT"}, "null_values": ["n/a"], "skip_lines": [2, 5]}
    assert desk.read(content, **fixes)[1] == [(1, "7", None), (2, "8", 2.5)]
    assert "line 2: 'EUR'" in desk.refusal(desk.read, content, types={"price": "REAL"}, keep_all_rows=True)
    assert 'did you mean "price"' in desk.refusal(desk.read, content, types={"prize": "REAL"})


@settings(derandomize=True, max_examples=1500, deadline=None)
@given(st.lists(st.text("0019.,-+e ", min_size=1, max_size=22), min_size=1, max_size=3), st.sampled_from(".,"))
def test_a_whole_column_is_parsed_as_its_cells_would_be(cells, mark):
    each = [parse(cell, mark) for cell in cells]
    assert parse_all(cells, mark) == (None if None in each else each)


def test_the_note_blames_a_long_integer_and_not_the_fraction_beside_it(desk):
    assert "would round the long integers" in desk.load("a,b\n9007199254740993,1\n1.5,2\n").notes[-1]


@pytest.mark.parametrize("between", [0, 30_000])
@pytest.mark.parametrize("pair", [("65000.1", "65000.10"), ("2.0", "2"), ("1,5", "1,50")])
def test_texts_that_become_one_number_are_pointed_out(desk, pair, between):
    content = f"k;v\nx;{pair[0]}\n" + "".join(f"x;{n + 7}\n" for n in range(between)) + f"x;{pair[1]}\n"
    assert f'"{pair[0]}" and "{pair[1]}", which become one number' in desk.load(content).notes[-1]
    assert desk.read(content, types={"v": "TEXT"})[1][-1] == ("x", pair[1])


def test_prices_with_their_zeros_are_not_said_to_merge(desk):
    assert "one number" not in " ".join(desk.load("k,v\nx,1.50\ny,1.50\nz,2.10\n").notes)
