import datetime
import io
import random
import re
import struct
import zipfile
import zlib

import openpyxl
import pytest
from openpyxl.xml.constants import SHEET_MAIN_NS

from keepline.workers.sqlite.files.zip_part import write_part


def workbook(adjust=lambda book: None, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    adjust(book)
    book.save(content := io.BytesIO())
    return content.getvalue()


def with_sheet_xml(content, change, part="sheet1.xml"):
    changed = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(content)) as old, zipfile.ZipFile(changed, "w", zipfile.ZIP_DEFLATED) as new:
        for name in old.namelist():
            new.writestr(name, change(old.read(name)) if name.endswith(part) else old.read(name))
    return changed.getvalue()


@pytest.mark.parametrize("epoch", [datetime.datetime(1899, 12, 30), datetime.datetime(1904, 1, 1)])
def test_dates_become_iso_8601(desk, epoch):
    row = [
        datetime.date(2024, 2, 29),
        datetime.datetime(2024, 3, 1),
        datetime.time(9, 30),
        datetime.timedelta(hours=26),
    ]
    content = workbook(lambda book: setattr(book, "epoch", epoch), data=[list("abcd"), row])
    assert desk.read(content, "a.xlsx")[1] == [("2024-02-29", "2024-03-01T00:00:00", "09:30:00", "PT26H0M0S")]


def test_cells_keep_what_the_sheet_shows(desk):
    def pad(book):
        book["data"]["A2"].number_format = "00000"

    content = workbook(pad, data=[["zip", "code", "n"], [1234, "007", 1], [99501, " 8 ", 2.5]])
    assert desk.read(content, "a.xlsx")[1] == [("01234", "007", 1.0), ("99501", "8", 2.5)]


def test_the_table_is_found_past_a_cover_sheet_a_title_and_a_margin(desk):
    table = [[None, "Report"], [], [None, "a", "b"], [None, 1, 2], [], [None, 3, None, None, "late"]]
    content = workbook(cover=[["Read me"], ["first"]], data=table, more=[["c"], [5]])
    assert desk.read(content, "a.xlsx") == (["a", "b", "column_5"], [(1, 2, None), (3, None, "late")])
    assert desk.read(content, "a.xlsx", sheet="More") == (["c"], [(5,)])
    assert 'did you mean "data"' in desk.refusal(desk.read, content, "a.xlsx", sheet="dta")


def test_a_wrong_stated_size_or_extension_loses_nothing(desk):
    content = with_sheet_xml(workbook(data=[["a", "b"], [1, 2]]), lambda xml: xml.replace(b"A1:B2", b"A1:A1"))
    assert desk.read(content, "a.csv") == (["a", "b"], [(1, 2)])


def test_cells_without_a_stored_value_are_pointed_out(desk):
    content = workbook(lambda book: book["data"].merge_cells("A2:A3"), data=[["a", "b"], ["x", 1], [None, "=B2*2"]])
    notes = " ".join(desk.load(content, "a.xlsx").notes)
    assert "first at B3" in notes and "first at A2:A3" in notes
    calculated = with_sheet_xml(content, lambda xml: xml.replace(b"<v />", b"<v>2</v>").replace(b"<v/>", b"<v>2</v>"))
    assert desk.read(calculated, "a.xlsx")[1] == [("x", 1), (None, 2)]


def test_broken_and_absurd_workbooks_are_refused(desk):
    good = workbook(data=[["a", "b"]] + [[n, n] for n in range(3000)])
    for content, cause in [
        (with_sheet_xml(good, lambda xml: xml + b" " * (60 << 20)), "unpacks"),
        (with_sheet_xml(good, lambda xml: xml[:-500]), "not a readable xlsx"),
        (good[:-500], "not a readable xlsx"),
        (b"\xd0\xcf\x11\xe0 and so on", "old .xls"),
    ]:
        refusal = desk.refusal(desk.load, content, "a.xlsx")
        assert refusal.startswith("bad_file") and cause in refusal


def test_several_queries_fill_one_sheet_each_and_text_stays_text(desk):
    sheets = [
        {"name": "수식 & <co>", "sql": "SELECT '=1+1' AS \"=a\", ? AS b, 9007199254740993 AS c", "params": [0.1 + 0.2]},
        {"name": "none", "sql": "SELECT :x AS x WHERE 0", "named_params": {"x": 1}},
    ]
    assert desk.export("a.xlsx", sheets=sheets).rows == 1
    book = openpyxl.load_workbook(desk.folder / "a.xlsx")
    assert book.sheetnames == ["수식 & <co>", "none"]
    assert [list(sheet.values) for sheet in book] == [
        [("=a", "b", "c"), ("=1+1", 0.1 + 0.2, "9007199254740993")],
        [("x",)],
    ]
    assert book.worksheets[0]["A1"].data_type == book.worksheets[0]["A2"].data_type == "s"


def test_awkward_text_comes_back(desk):
    text = " <a>\r\n\x1b[0m\0 _x000A_ 한 "
    desk.export("a.xlsx", sql="SELECT ? AS a", params=[text])
    assert desk.read(None, "a.xlsx")[1] == [(text,)]


def test_what_a_workbook_cannot_hold_is_refused(desk):
    assert "cell A2" in desk.refusal(desk.export, "a.xlsx", sql="SELECT hex(zeroblob(20000))")
    assert "cannot name a sheet" in desk.refusal(desk.export, "a.xlsx", sheets=[{"name": "a/b", "sql": "SELECT 1"}])
    assert desk.files() == []


@pytest.mark.parametrize(
    ("format_id", "number", "value"),
    [
        (31, 45351, "2024-02-29"),
        (55, 45351, "2024-02-29"),
        (81, 45351, "2024-02-29"),
        (32, 0.75, "18:00:00"),
        (37, 45351, 45351),
        (14, 20240115, 20240115),
    ],
)
def test_local_date_formats_are_dates_and_an_impossible_date_keeps_its_number(desk, format_id, number, value):
    def style(book):
        book["data"]["A2"].number_format = "0"
        book["data"]["A2"]._style.numFmtId = format_id

    assert desk.read(workbook(style, data=[["day"], [number]]), "a.xlsx")[1] == [(value,)]


def test_a_stand_in_for_a_formulas_result_is_pointed_out(desk):
    def notes(awaits_calculation):
        rows = [["a", "b"], [1, "=A2+1"]]
        content = workbook(lambda book: setattr(book.calculation, "fullCalcOnLoad", awaits_calculation), data=rows)
        content = with_sheet_xml(content, lambda xml: re.sub(rb"<v ?/>|<v></v>", b"<v>0</v>", xml))
        return " ".join(desk.load(content, "a.xlsx", if_exists="replace").notes)

    assert "recalculate and save the workbook (first at B2)" in notes(True)
    assert "formulas" not in notes(False)


def test_cells_stored_out_of_order_are_all_read(desk):
    def swap(xml):
        return re.sub(rb'(<c r="A2".*?</c>)(<c r="B2".*?</c>)', rb"\2\1", xml)

    assert desk.read(with_sheet_xml(workbook(data=[["a", "b"], [1, 2]]), swap), "a.xlsx")[1] == [(1, 2)]


def test_a_style_that_is_not_defined_costs_no_value(desk):
    content = with_sheet_xml(workbook(data=[["a", "b"], [1, "x"]]), lambda xml: xml.replace(b"<c ", b'<c s="9" '))
    assert desk.read(content, "a.xlsx")[1] == [(1, "x")]


def test_an_exported_sheet_is_sized_wrapped_and_filtered_by_all_of_its_rows(desk):
    desk.sql("""CREATE TABLE "it's"(id, name, 이름, note, serial, ratio, a_rather_long_heading);
        WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n LIMIT 3000)
        INSERT INTO "it's" SELECT i, 'a', '가', 'short', 1, 1.0 / 3, NULL FROM n""")
    last = [1, "x" * 30, "가" * 10, "word " * 40, 123456789012345, 0.5, "two\nlines"]
    desk.sql("""INSERT INTO "it's" VALUES (?, ?, ?, ?, ?, ?, ?)""", *last)
    desk.export("a.xlsx", sheets=[{"name": "none", "sql": "SELECT 1 WHERE 0"}, {"name": "it's", "table": "it's"}])
    empty, sheet = openpyxl.load_workbook(desk.folder / "a.xlsx")
    assert [sheet.column_dimensions[letter].width for letter in "ABCDEFG"] == [10, 32, 22, 62, 17, 13, 26]
    assert [cell.value for cell in sheet[3002]] == last
    assert [cell.column_letter for cell in (*sheet[2], *sheet[3002]) if cell.alignment.wrap_text] == ["D", "G"]
    assert (sheet["E2"].number_format, sheet["E3002"].number_format) == ("General", "0")
    assert (empty.auto_filter.ref, sheet.auto_filter.ref) == ("A1:A1", "A1:G3002")
    with zipfile.ZipFile(desk.folder / "a.xlsx") as archive:
        assert b'<dimension ref="A1:G3002"/>' in archive.read("xl/worksheets/sheet2.xml")[:300]
        assert b"&#x27;it&#x27;&#x27;s&#x27;!$A$1:$G$3002" in archive.read("xl/workbook.xml")


def test_a_sheet_of_the_most_columns_is_whole(desk):
    desk.export("a.xlsx", sql="SELECT " + ", ".join(f"{n} AS c{n}" for n in range(2000)))
    assert desk.read(None, "a.xlsx")[1] == [tuple(range(2000))]


@pytest.mark.parametrize("size", [0, 1, 1 << 20, (2 << 20) + 1])
def test_a_part_whose_head_came_last_reads_the_same_from_the_index_and_from_the_front(size):
    heads, body = iter([b"?" * 70_000, b"!" * 70_000]), random.Random(size).randbytes(size)
    whole = b"!" * 70_000 + body
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        write_part(archive, file, "a", lambda: next(heads), [body[:7], body[7:]])
        archive.writestr("b", "after")
    with zipfile.ZipFile(file) as archive:
        assert (archive.read("a"), archive.read("b")) == (whole, b"after")
        stated = (zipfile.ZIP_DEFLATED, zlib.crc32(whole), archive.getinfo("a").compress_size, len(whole))
    assert struct.unpack_from("<8xH4x3I", file.getvalue()) == stated


@pytest.mark.parametrize("is_shared", [True, False])
def test_an_escape_is_undone_once(desk, is_shared):
    written = b"_x005F_x000A_ _x000A_ _x005F_x005F_ ax005F_b"
    content = workbook(data=[["a", "b"], [1, 2]])
    cell = b't="s"><v>0</v>' if is_shared else b't="inlineStr"><is><t>%s</t></is>' % written
    content = with_sheet_xml(content, lambda xml: xml.replace(b't="n"><v>2</v>', cell))
    kind = b"application/vnd.openxmlformats-officedocument.spreadsheetml.sharedStrings+xml"
    listed = b'<Override PartName="/xl/texts.xml" ContentType="%s"/><Override ' % kind
    file = io.BytesIO(with_sheet_xml(content, lambda xml: xml.replace(b"<Override ", listed, 1), "Types].xml"))
    with zipfile.ZipFile(file, "a") as archive:
        archive.writestr("xl/texts.xml", f'<sst xmlns="{SHEET_MAIN_NS}"><si><t>{written.decode()}</t></si></sst>')
    assert desk.read(file.getvalue(), "a.xlsx")[1] == [(1, "_x000A_ \n _x005F_ ax005F_b")]


def test_a_sheet_loses_its_units_and_totals_and_its_typed_dates_become_dates(desk):
    rows = [["day", "mass"], [None, "kg"], ["31/01/2024", 0.1], ["01/02/2024", 0.2], ["Total", 0.3]]
    assert desk.read(workbook(data=rows), "a.xlsx")[1] == [("2024-01-31", 0.1), ("2024-02-01", 0.2)]


def test_dates_that_a_spreadsheet_read_only_in_part_are_pointed_out(desk):
    rows = [["day"], [datetime.date(2024, 1, 2)], ["31/01/2024"]]
    assert "spelled in two ways" in desk.load(workbook(data=rows), "a.xlsx").notes[-1]
