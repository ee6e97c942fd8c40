"""Delimited text as people, Windows and spreadsheets save it."""

import csv
import io

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from keepline.protocol.tables import delimited, read_table, read_text

PLAIN = "name,zip,price\nZoë Müller,01234,1.5\nAnn,99501,2\n"
TABLE = (["name", "zip", "price"], [("Zoë Müller", "01234", 1.5), ("Ann", "99501", 2)])
FORMS = {
    "crlf": PLAIN.replace("\n", "\r\n"),
    "cr": PLAIN.replace("\n", "\r"),
    "doubled cr": PLAIN.replace("\n", "\r\r\n"),
    "no last line end": PLAIN.rstrip(),
    "two byte-order marks": "\ufeff\ufeff" + PLAIN,
    "utf-16": PLAIN.replace(",", "\t").encode("utf-16"),
    "utf-16 without a mark": PLAIN.encode("utf-16-le"),
    "utf-16 big-endian": PLAIN.encode("utf-16-be"),
    "utf-32": PLAIN.encode("utf-32"),
    "windows": PLAIN.encode("cp1252"),
    "semicolons and decimal commas": PLAIN.replace(",", ";").replace(".", ","),
    "quoted decimal commas": PLAIN.replace("1.5", '"1,5"'),
    "pipes": PLAIN.replace(",", "|"),
    "sep line": "sep=^\r\n" + PLAIN.replace(",", "^"),
    "spaces after separators": PLAIN.replace(",", ", "),
    "aligned columns": 'name         , zip   , price \n"Zoë Müller" , 01234 , 1.5 \nAnn , 99501 , 2 ',
    "everything quoted": '"' + PLAIN.rstrip().replace(",", '","').replace("\n", '"\n"') + '"',
    "separator at each line's end": PLAIN.replace("\n", ",\n"),
    "empty rows": "\n\n" + PLAIN.replace("\nAnn", "\n\n  \n,,\nAnn") + ",,\n\n",
    "title": "Price list\n" + PLAIN,
    "title with a comma": "Prices, spring\n\n" + PLAIN,
    "title padded by a spreadsheet": "Price list,,\n,,\n" + PLAIN,
    "export details": "Account,4711\nPrinted,today\n\n" + PLAIN,
    "export details without a gap": "Account,main\nPrinted,today\n" + PLAIN,
    "comments": "# made by a script, on Monday\n# do not edit\n" + PLAIN,
    "group names above": "Who,,Cost\n" + PLAIN,
    "code fence": f"```csv\n{PLAIN}```\n",
    "dos end mark": PLAIN + "\x1a",
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_table(desk, form):
    assert desk.read(FORMS[form]) == TABLE


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        *(("cp949", text) for text in ("홍길동", "김철수 서울", "KT서울", "똠방각하 주식회사", "㈜한국")),
        *(("gbk", text) for text in ("张伟", "北京", "上海", "王芳 广州", "姓名 价格")),
        *(("cp932", text) for text in ("山田太郎", "すずき", "大阪", "ﾔﾏﾀﾞ 表示")),
        *(("cp1252", text) for text in ("café", "Größe", "5 €", "it’s", "ÉCOLE", "Coração", "25°C", "Ærø")),
        ("cp1251", "Иван Петров"),
        ("cp1250", "Łódź Wałęsa"),
        ("cp1253", "Αθήνα Θεσσαλονίκη"),
        ("big5", "台北市 陳大文"),
        ("mac-roman", "José Müller Köln"),
    ],
)
def test_one_word_is_enough_to_find_the_code_page(desk, encoding, text):
    assert desk.read(f"id,name\n1,{text}\n".encode(encoding))[1] == [(1, text)]


def test_the_only_foreign_word_may_be_at_the_very_end(desk):
    assert desk.read(("id,name\n" + "1,plain\n" * 80_000 + "2,서울\n").encode("cp949"))[1][-1] == (2, "서울")


def test_notes_say_what_was_decided(desk):
    notes = " ".join(desk.load(("Preise\n\n" + FORMS["semicolons and decimal commas"]).encode("cp1252")).notes)
    assert all(fact in notes for fact in ("cp1252", "Müller", "semicolon", "line 3", "Preise", "decimal comma"))


@pytest.mark.parametrize(
    ("content", "argument", "value", "rows"),
    [
        ("a,b;c\nx,y;z\n", "delimiter", ";", [("x,y", "z")]),
        ("a;b\nx;1.234\n", "decimal", ",", [("x", 1234)]),
        ("a\tb\nx\t1,234\n", "decimal", ",", [("x", 1.234)]),
        ("Ann,31\nBob,42\n", "header_row", 0, [("Ann", 31), ("Bob", 42)]),
        ("a,b\n1,앨넒\n".encode("cp949"), "encoding", "cp949", [(1, "앨넒")]),
    ],
)
def test_two_readings_ask_for_the_argument_that_settles_them(desk, content, argument, value, rows):
    assert argument in desk.refusal(desk.load, content)
    assert desk.read(content, **{argument: value})[1] == rows


@pytest.mark.parametrize(
    ("content", "names", "rows"),
    [
        (",a,a,A,a_2\n1,2,3,4,5\n", ["column_1", "a", "a_3", "A_4", "a_2"], [(1, 2, 3, 4, 5)]),
        (",name,age\nx,Ann,n/a\ny,Bob,3\n", ["column_1", "name", "age"], [("x", "Ann", "n/a"), ("y", "Bob", "3")]),
        ('"unit\nprice","a""; DROP"\n1,2\n', ["unit price", 'a"; DROP'], [(1, 2)]),
        ("Sales\nregion,2023,2024\nnorth,1,2\n", ["region", "2023", "2024"], [("north", 1, 2)]),
        ("name\nSmith, John\nDoe, Jane\n", ["name"], [("Smith, John",), ("Doe, Jane",)]),
        ("price\n1,5\n2,25\n", ["price"], [(1.5,), (2.25,)]),
        ('only\n1\n""\n\n2\n', ["only"], [(1,), (None,), (2,)]),
        ("name;price, EUR\nx;1,5\n", ["name", "price, EUR"], [("x", 1.5)]),
        ("a,b\nx;y;z,1\n", ["a", "b"], [("x;y;z", 1)]),
        ("a,b,c\n1,2\n", ["a", "b", "c"], [(1, 2, None)]),
        ("a,b\n", ["a", "b"], []),
        ('a,b\n" x ",NULL\n', ["a", "b"], [(" x ", "NULL")]),
        ('a\tb\n"Al" Smith\t5" disk\n', ["a", "b"], [('"Al" Smith', '5" disk')]),
        ('a,b\n"say \\"hi\\", twice",1\n', ["a", "b"], [('say "hi", twice', 1)]),
        ("a,b\nx\x0cy\u2028z\0,1\n", ["a", "b"], [("x\x0cy\u2028z\0", 1)]),
    ],
)
def test_odd_tables_are_read_as_meant(desk, content, names, rows):
    assert desk.read(content) == (names, rows)


def test_spaces_can_be_kept(desk):
    assert desk.read("a,b\n x ,1\n", trim=False)[1] == [(" x ", 1)]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('a,b\n"1\n2",3\n4,"open\n5,6\n', "line 4: a quote is never closed"),
        ('a,b\n1,"open\n2,"x"\n', "line 2: a quote is not closed"),
        ('"a,b\n1,2\n', "line 1: a quote is never closed"),
        ("a,b\n1,2,3\n", "line 2 has 3 fields"),
        ("a,b\n1,2\nx,y,z\n3,4\n", "line 3 has 3 fields"),
        ("a,b\n" + "1,2\n" * 50_000 + "1,2,3\n", "line 50002 has 3 fields"),
        ("a,b\nZoë,Köln\n".encode() + b"x,\xff\n", "line 3 is not valid utf-8"),
        (b"", "empty"),
        (bytes(range(256)) * 8, "binary"),
        (b"\x1f\x8b\x08\x00", "gzip"),
        ("<!DOCTYPE html>\n<p>Sign in, please", "HTML"),
        ('{"a": 1, "b": 2}\n', "format json"),
    ],
    ids=lambda value: repr(value)[:24],
)
def test_a_broken_file_names_the_line_and_the_cause(desk, content, cause):
    refusal = desk.refusal(desk.load, content)
    assert refusal.startswith("bad_file") and cause in refusal


def test_a_row_without_end_is_refused_at_the_limit(desk, monkeypatch):
    monkeypatch.setattr(delimited, "MAX_ROW_CHARACTERS", 100_000)
    assert "line 2: the row is over 100,000" in desk.refusal(desk.load, 'a,b\n1,"x\n' + "2,y\n" * 200_000)


@settings(derandomize=True, max_examples=150, deadline=None, suppress_health_check=list(HealthCheck))
@given(st.lists(st.tuples(*[st.text(' a,;"\n\r\t한', max_size=6)] * 2), max_size=12), st.integers(1, 30))
def test_quoted_rows_survive_wherever_a_chunk_ends(tmp_path, monkeypatch, rows, chunk):
    monkeypatch.setattr(delimited, "_CHUNK_CHARACTERS", chunk)
    text = io.StringIO()
    csv.writer(text, quoting=csv.QUOTE_ALL).writerows([("k", "a", "b")] + [("k", *row) for row in rows])
    (tmp_path / "t.csv").write_text("sep=,\n" + text.getvalue(), encoding="utf-8", newline="")
    assert [tuple(cells[1:]) for _, cells in read_table(tmp_path / "t.csv")[1]] == rows


def test_a_table_and_a_text_can_be_read_without_a_database(tmp_path):
    (tmp_path / "t").write_bytes("Lab\r\n\r\nname;host;\r\n\r\n코어;10.0.0.1;\r\n".encode("utf-16"))
    assert read_table(tmp_path / "t") == (["name", "host"], [(5, ["코어", "10.0.0.1"])])
    assert read_text(tmp_path / "t").startswith("Lab\n\nname")


def test_a_comment_as_wide_as_the_header_is_asked_about(desk):
    content = "# made on Monday, by Ann\nname,n\nx,1\n"
    assert "header_row=2" in desk.refusal(desk.load, content)
    assert desk.read(content, header_row=2) == (["name", "n"], [("x", 1)])
    assert desk.read("# name,n\nx,1\ny,2\n") == (["# name", "n"], [("x", 1), ("y", 2)])


def test_rows_swallowed_between_two_ditto_marks_are_pointed_out(desk):
    assert "stray quote (first on line 3)" in desk.load('a\tb\nx\t1\n"\t2\n"\t3\n', "a.tsv").notes[-1]
    assert "quote" not in " ".join(desk.load('a,b\n"two\nlines",1\n', table="u").notes)
