"""Delimited text as people, Windows and spreadsheets save it."""

import csv
import io

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from keepline.protocol.files import Import
from keepline.protocol.text_files import TextFile
from keepline.workers.sqlite.files import delimited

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
    ("encoding", "table"),
    [
        ("cp949", "이름,도시|김철수,서울|이영희,부산|박민수,대구"),
        ("cp949", "name,site|core1,서울 본사|core2,부산 지사|edge1,대전 연구소"),
        ("cp932", "名前,住所|山田太郎,東京都|鈴木花子,大阪府|佐藤一郎,京都市"),
        ("cp932", "name,site|core1,東京本社|core2,大阪支店|edge1,名古屋工場"),
        ("gbk", "姓名,城市|张伟,北京|王芳,上海|李娜,广州"),
        ("gbk", "name,site|core1,北京总部|core2,上海分公司|edge1,深圳机房"),
        ("big5", "姓名,城市|陳大文,台北市|林美玲,高雄市|黃志明,台中市"),
        ("big5", "name,site|core1,台北總部|core2,新竹分公司|edge1,高雄機房"),
        ("cp1250", "imię,miasto|Łukasz Wałęsa,Łódź|Małgorzata Żak,Kraków|Paweł Król,Gdańsk"),
        ("cp1250", "jméno,město|Jiří Dvořák,Plzeň|Lucie Černá,Brno|Tomáš Novák,České Budějovice"),
        ("cp1250", "név,város|Kovács Győző,Győr|Szűcs Éva,Pécs|Tóth Ernő,Hódmezővásárhely"),
        ("cp1250", "ime,grad|Ivan Kovačić,Šibenik|Ana Jurić,Varaždin|Đuro Perić,Čakovec"),
        ("cp1251", "имя,город|Иван Петров,Москва|Анна Смирнова,Казань|Олег Сидоров,Тверь"),
        ("cp1251", "name,site|core1,Москва|core2,Новосибирск|edge1,Самара"),
        ("cp1252", "Name,Stadt|Jürgen Müller,Köln|Jörg Weiß,München|Käthe Schäfer,Düsseldorf"),
        ("cp1252", "nom,ville|François Lefèvre,Orléans|Hélène Côté,Besançon|René Noël,Nîmes"),
        ("cp1252", "nombre,ciudad|José Muñoz,Málaga|María Peña,Córdoba|Íñigo López,León"),
        ("cp1252", "nome,cidade|João Gonçalves,São Paulo|Conceição Araújo,Brasília|André Simões,Belém"),
        ("cp1252", "navn,by|Søren Kjær,Århus|Bjørn Ødegård,Tromsø|Åsa Lindström,Malmö"),
        ("cp1252", "item,price|Ann’s mug,5 €|“Best” tea,£3|Hot – 90°C,2 €"),
        ("cp1252", "name,city|Zoë Müller,Paris|Ann,Rome|José,Lima"),
        ("cp1252", "nom,ville|Michèle,Genève|Irène,Sète|Eugène,Liège"),
        ("cp1252", "nombre,país|Núñez,España|Muñoz,Perú|Ibáñez,México"),
        ("cp1253", "όνομα,πόλη|Γιώργος Παπαδόπουλος,Αθήνα|Μαρία Νικολάου,Πάτρα|Νίκος Δήμου,Βόλος"),
        ("cp1253", "name,site|core1,Αθήνα|core2,Θεσσαλονίκη|edge1,Ηράκλειο"),
        ("cp1254", "ad,şehir|Ayşe Yılmaz,İstanbul|Çağrı Öztürk,Eskişehir|Gül Doğan,Muğla"),
        ("cp1254", "ürün,not|Dizüstü bilgisayar,stokta yok|Klavye,kablosuz|Ekran,indirimli satış"),
        ("mac-roman", "Name,Stadt|Jürgen Müller,Köln|Jörg Weiß,München|Käthe Schäfer,Düsseldorf"),
        ("mac-roman", "nombre,ciudad|José Muñoz,Málaga|María Peña,Córdoba|Íñigo López,León"),
        ("cp950", "地點,時間|台北總部,週一～週五|新竹分公司,週六‧週日|高雄機房,全年無休"),
    ],
)
def test_a_few_rows_are_enough_to_find_the_code_page(desk, encoding, table):
    names, *rows = (line.split(",") for line in table.split("|"))
    assert desk.read(table.replace("|", "\r\n").encode(encoding)) == (names, [*map(tuple, rows)])


@pytest.mark.parametrize("encoding", ["cp949", "utf-8", "utf-16", "utf-16-le"])
def test_the_only_foreign_rows_may_be_at_the_very_end(desk, encoding):
    content = "id,name\n" + "1,plain\n" * 80_000 + "2,서울 본사\n3,부산 지사\n4,대전 연구소\n"
    assert desk.read(content.encode(encoding))[1][-1] == (4, "대전 연구소")


@pytest.mark.parametrize(
    ("content", "arguments", "note"),
    [
        (b"a,b\n\x1b[0m,1\n\x1a", {}, "encoding: utf-8"),
        (PLAIN, {}, "encoding: utf-8"),
        (PLAIN.encode("utf-16"), {}, "encoding: utf-16"),
        (PLAIN.encode("cp1252"), {"encoding": "cp1252"}, "encoding: windows-1252, as given"),
        ("이름,도시\n김철수,서울\n".encode("cp949"), {}, 'encoding: cp949, which reads "이름 도시 김철수"'),
    ],
)
def test_a_note_always_names_the_encoding(desk, content, arguments, note):
    assert desk.load(content, **arguments).notes[0].partition(";")[0] == note


@pytest.mark.parametrize("shift", range(3))
@pytest.mark.parametrize("encoding", ["utf-8", "cp949"])
def test_a_line_too_long_for_the_sample_may_be_cut_inside_a_character(encoding, shift):
    content = ("x" * shift + "서울특별시에있는본사입니다" * 30_000).encode(encoding)
    assert TextFile(io.BytesIO(content), None, []).encoding == encoding


def test_notes_say_what_was_decided(desk):
    notes = " ".join(desk.load(("Preise\n\n" + FORMS["semicolons and decimal commas"]).encode("cp1252")).notes)
    assert all(fact in notes for fact in ("Müller", "semicolon", "line 3", "Preise", "decimal comma"))


@pytest.mark.parametrize(
    ("content", "argument", "value", "rows"),
    [
        ("a,b;c\nx,y;z\n", "delimiter", ";", [("x,y", "z")]),
        ("a;b\nx;1.234\n", "decimal", ",", [("x", 1234)]),
        ("a\tb\nx\t1,234\n", "decimal", ",", [("x", 1.234)]),
        ("Ann,31\nBob,42\n", "header_row", 0, [("Ann", 31), ("Bob", 42)]),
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
        (("a,b\n" + "Zoë,Köln\n" * 2000).encode() + b"x,\xff\n", "line 2002 is not valid utf-8"),
        (b"", "empty"),
        (bytes(range(256)) * 8, "binary"),
        (b"\x1f\x8b\x08\x00", "gzip file is damaged"),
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
def test_quoted_rows_survive_wherever_a_chunk_ends(monkeypatch, rows, chunk):
    monkeypatch.setattr(delimited, "_CHUNK_CHARACTERS", chunk)
    text = io.StringIO()
    csv.writer(text, quoting=csv.QUOTE_ALL).writerows([("k", "a", "b")] + [("k", *row) for row in rows])
    file = TextFile(io.BytesIO(f"sep=,\n{text.getvalue()}".encode()), None, [])
    table = delimited.DelimitedFile(file, Import(db_path="a.db", file="a.csv", table="t"), ",", [])
    assert [tuple(cells[1:]) for _, read, _ in table.chunks([]) for cells in read] == rows


def test_a_comment_as_wide_as_the_header_is_asked_about(desk):
    content = "# made on Monday, by Ann\nname,n\nx,1\n"
    assert "header_row=2" in desk.refusal(desk.load, content)
    assert desk.read(content, header_row=2) == (["name", "n"], [("x", 1)])
    assert desk.read("# name,n\nx,1\ny,2\n") == (["# name", "n"], [("x", 1), ("y", 2)])


@pytest.mark.parametrize("separator", ",;\t")
@pytest.mark.parametrize("end", ["\n", "\r\n"])
@pytest.mark.parametrize(
    "rows",
    [
        [("x", 1), ('"', 2), ('"', 3)],
        [(1, "Plain"), (2, '"Unfinished'), (3, "Plain"), (4, 'Single 12"')],
        [("a", "Plain"), ("b", '"Unfinished'), ("c", 'Single 12"')],
    ],
)
def test_stray_quotes_that_glue_rows_are_refused_until_the_call_says_what_they_are(desk, rows, separator, end):
    content = "".join(f"{a}{separator}{b}{end}" for a, b in [("k", "v"), *rows])
    refusal = desk.refusal(desk.load, content)
    assert refusal.startswith("bad_file: line 3: a quote joins") and "quoting=false" in refusal
    assert desk.read(content, quoting=False) == (["k", "v"], rows)
    assert len(desk.read(content, quoting=True)[1]) == 2


@pytest.mark.parametrize(
    ("content", "row"),
    [
        ('a,b\n"two\nlines",1\n', ("two\nlines", 1)),
        ('a,b\n1,"hello\nworld,again"\n', (1, "hello\nworld,again")),
        ('a,b\nAnn,"1 Main St\nParis, France"\n', ("Ann", "1 Main St\nParis, France")),
        ('a,b\r\nx,"y\nz,w"\r\n', ("x", "y\nz,w")),
        ('a,b\n"x","y\nz,w"\n', ("x", "y\nz,w")),
    ],
)
def test_a_field_of_several_lines_is_not_taken_for_glued_rows(desk, content, row):
    assert desk.read(content)[1] == [row]


def test_a_short_row_among_glued_ones_does_not_hide_them(desk):
    assert "quoting=false" in desk.refusal(desk.load, 'a\tb\n1\t"x\n2\n3\ty"\n')


def test_without_quoting_a_quote_is_text_everywhere(desk):
    content = '"a;b\n"x ;""\n"y;z\n'
    assert "quoting=false" in desk.refusal(desk.load, 'a;b\n"x;y\n')
    assert desk.read(content, quoting=False) == (['"a', "b"], [('"x', '""'), ('"y', "z")])


@pytest.mark.parametrize("years", [(1987, 1992, 2004), ("2024-01-31", "2024-02-01", "2024-02-02")])
def test_a_first_row_that_is_like_the_rest_is_kept(desk, years):
    content = 'Tides,"Vale, Ida",{}\nOn moss,"Roe, Tam",{}\nSalt,"Oak, Lu",{}\n'.format(*years)
    assert "header_row=1" in " ".join(desk.load(content).notes)
    assert desk.sql("SELECT column_3 FROM t") == [(year,) for year in years]
    assert len(desk.read(content, header_row=1)[1]) == 2


@pytest.mark.parametrize(
    ("content", "is_doubtful"),
    [
        ("bolt,2000\nnut,15\n", True),
        ("Ann,Paris\nBob,Rome\nEve,Paris\n", True),
        ("Ann,ann@example.org\nBob,bob@example.com\n", True),
        ("core1,up\nedge22,down\n", True),
        ("name,address1\nAnn,5 Main St\n", False),
        ("region,2023,2024\nnorth,1,2\nsouth,3,4\n", False),
    ],
)
def test_a_header_that_could_be_data_is_pointed_out(desk, content, is_doubtful):
    assert any("header_row=0" in note for note in desk.load(content).notes) == is_doubtful


@settings(derandomize=True, max_examples=150, deadline=None, suppress_health_check=list(HealthCheck))
@given(st.data(), st.integers(1, 3), st.sampled_from(["a.csv", "a.tsv"]), st.integers(8, 60))
def test_null_and_empty_text_stay_apart_through_an_export(desk, monkeypatch, data, width, name, chunk):
    monkeypatch.setattr(delimited, "_CHUNK_CHARACTERS", chunk)
    row = st.tuples(*[st.sampled_from([None, "", "x", '""', 'y,"",z', 'y\n""\n', " y"])] * width)
    rows = data.draw(st.lists(row.filter(lambda row: width == 1 or set(row) != {None}), min_size=1, max_size=8))
    desk.sql(f"DROP TABLE IF EXISTS s; CREATE TABLE s({', '.join('abc'[:width])})")
    desk.sql("INSERT INTO s VALUES " + ", ".join([f"({', '.join('?' * width)})"] * len(rows)), *sum(rows, ()))
    desk.export(name, table="s", overwrite=True)
    assert desk.read(None, name)[1] == rows


@pytest.mark.parametrize(
    ("content", "arguments", "rows"),
    [
        ('a,b\nx,""\ny,\n', {}, [("x", ""), ("y", None)]),
        ('a,b\nx,""\ny,\n', {"null_values": [""]}, [("x", None), ("y", None)]),
        ('"a","b"\n"x",""\n', {}, [("x", None)]),
        ('a,b\nx,""\ny,2\n', {}, [("x", None), ("y", 2)]),
        ('a\nx\n""\n\n', {}, [("x",), (None,)]),
        ('a,b\n,\n"",\n', {"keep_all_rows": True}, [(None, None), ("", None)]),
    ],
)
def test_two_quotes_are_empty_text_only_where_they_were_written_on_purpose(desk, content, arguments, rows):
    assert desk.read(content, **arguments)[1] == rows
