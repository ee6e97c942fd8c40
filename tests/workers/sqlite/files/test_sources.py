"""Packed files, and text that comes with the call."""

import gzip

import pytest

from keepline.protocol.files import Import
from keepline.workers.sqlite.files import gzipped

TABLE = (["a", "b"], [(1, "서울 본사"), (2, "부산 지사")])
TEXTS = {
    "csv": "a,b\n1,서울 본사\n2,부산 지사\n",
    "tsv": "a\tb\r\n1\t서울 본사\r\n2\t부산 지사",
    "json": ' [{"a": 1, "b": "서울 본사"}, {"a": 2, "b": "부산 지사"}]',
    "jsonl": '{"a": 1, "b": "서울 본사"}\n{"a": 2, "b": "부산 지사"}\n',
}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp949"])
@pytest.mark.parametrize("kind", TEXTS)
def test_gzip_is_known_by_its_content(desk, kind, encoding):
    plain = TEXTS[kind].encode(encoding)
    in_two_parts = gzip.compress(plain[:9]) + gzip.compress(plain[9:])
    for name, content in [(f"a.{kind}.GZ", in_two_parts), (f"a.{kind}", in_two_parts), (f"a.{kind}.gz", plain)]:
        assert desk.read(content, name) == TABLE


def test_a_long_gzip_file_can_be_read_twice(desk):
    assert desk.load(gzip.compress(b"a,b\n" + b"1,2\n" * 100_000 + b"x,2\n"), "a.csv.gz").inserted == 100_001
    assert desk.sql("SELECT DISTINCT a FROM t") == [("1",), ("x",)]


@pytest.mark.parametrize("encoding", [None, "utf-8"])
def test_a_damaged_or_absurd_gzip_file_changes_nothing(desk, monkeypatch, encoding):
    monkeypatch.setattr(gzipped, "_ALWAYS_SMALL_BYTES", 1 << 20)
    desk.load("a\n7\n")
    good = gzip.compress(b"a\n" + b"".join(b"%d\n" % n for n in range(100_000)))
    for content, cause in [
        (good[:-500], "cut short"),
        (good[:-8] + bytes(8), "damaged"),
        (gzip.compress(b"a\n" + b"some text\n" * 500_000), "150 times"),
        (gzip.compress(b"PK\x03\x04"), "unpack it first"),
    ]:
        refusal = desk.refusal(desk.read, content, "a.csv.gz", encoding=encoding)
        assert refusal.startswith("bad_file") and cause in refusal
    assert desk.sql("SELECT * FROM t") == [(7,)]


@pytest.mark.parametrize("mark", ["", "\ufeff"])
@pytest.mark.parametrize("kind", TEXTS)
def test_content_is_read_as_a_file_would_be(desk, kind, mark):
    result = desk.call(Import, table="t", content=mark + TEXTS[kind])
    assert ([column.name for column in result.columns], desk.sql("SELECT * FROM t")) == TABLE
    assert desk.files() == []


@pytest.mark.parametrize(
    "arguments",
    [{}, {"file": "a.csv", "content": "a"}, {"content": "a", "format": "xlsx"}, {"content": "a", "encoding": "cp949"}],
)
def test_content_stands_in_place_of_a_file_and_is_text(desk, arguments):
    with pytest.raises(ValueError, match="content"):
        desk.call(Import, table="t", **arguments)


def test_null_and_empty_text_come_back_from_an_inline_export(desk):
    desk.sql("CREATE TABLE s(v); INSERT INTO s VALUES (NULL), (''), ('x'), (NULL)")
    desk.call(Import, table="t", content=desk.export(None, table="s").content)
    assert desk.sql("SELECT * FROM t") == [(None,), ("",), ("x",), (None,)]
