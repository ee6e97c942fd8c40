import json

import pytest

from keepline.workers.sqlite.files import json_scanner

ROWS = [{"a": 1, "b": "é"}, {"a": 20, "b": None}]
LINES = "\n".join(map(json.dumps, ROWS))
FORMS = [
    ("a.json", json.dumps(ROWS, indent=2).encode("utf-16")),
    ("a.json", json.dumps(ROWS, ensure_ascii=False).encode("cp1252")),
    ("a.json", "// saved\n```json\n" + json.dumps(ROWS)[:-1] + ",]\n```"),
    ("a.json", json.dumps({"count": 2, "tags": ["x"], "data": ROWS, "next": None})),
    ("a.json", json.dumps({"columns": ["a", "b"], "rows": [[1, "é"], [20, None]]})),
    ("a.json", json.dumps([["a", "b"], [1, "é"], [20]])),
    ("a.json", "".join(json.dumps(row, indent=1) for row in ROWS)),
    ("a.json", LINES),
    ("a.jsonl", "\ufeff" + LINES.replace("\n", "\r\n  \r\n")),
    ("a.ndjson", json.dumps(ROWS)),
    ("a.jsonl", '["a", "b"]\n[1, "é"]\n[20, null]\n'),
]


@pytest.mark.parametrize("chunk", [1, 7, 1 << 18])
@pytest.mark.parametrize(("name", "content"), FORMS)
def test_every_form_gives_the_same_table_wherever_a_chunk_ends(desk, monkeypatch, name, content, chunk):
    monkeypatch.setattr(json_scanner, "_CHUNK_CHARACTERS", chunk)
    assert desk.read(content, name) == (["a", "b"], [(1, "é"), (20, None)])


def test_values_keep_their_types_and_digits(desk):
    content = """{"n": {"x": [0.12345678901234567890123]}, "t": true, "s": "007", "e": "", "$": {"$blob": 1},
                  "i": 12345678901234567890, "r": 0.12345678901234567890123, "nan": NaN}"""
    nested, digits = '{"x":[0.12345678901234567890123]}', "0.12345678901234567890123"
    assert desk.read(content, "a.json")[1] == [
        (nested, 1, "007", "", '{"$blob":1}', "12345678901234567890", digits, None)
    ]


def test_a_key_may_first_appear_in_the_last_row(desk):
    names, rows = desk.read("{}\n" * 2500 + '{"a": 1}\n' * 2500 + '{"A": 2.5, "": 3}\n', "a.jsonl")
    assert (names, len(rows), rows[2500], rows[-1]) == (["a", "A_2", "column_3"], 5001, (1, None, None), (None, 2.5, 3))


def test_an_object_with_two_arrays_asks_which(desk):
    content = '{"users": [{"a": 1}], "teams": [{"b": 2}]}'
    assert "give key" in desk.refusal(desk.load, content, "a.json")
    assert desk.read(content, "a.json", key="teams") == (["b"], [(2,)])
    assert desk.read(content, "a.json", key="")[1] == [('[{"a":1}]', '[{"b":2}]')]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('[{"a": 1},\n{"a": 2}', 'line 2 is not valid JSON: the file ends before the closing "]"'),
        ('[{"a": 1}\n{"a": 2}]', "line 2"),
        ('{"a": 1}\r{"a": 2}\r{"a": \r', "line 3"),
        ('{"a": 1}\n{"a": 2\n{"a": 3}\n', "starts on line 2"),
        ('{"a": 1}\n' * 40_000 + "{'a': 1}", "line 40001"),
        ('{"a": 1}\n{"a": 1, "a": 2}', 'line 2 is not valid JSON: an object has the key "a" twice'),
        ('{"a": 1}\n7', "line 2: 7 is not a row"),
        ('{"a": "x"}\n{"a": "\\ud83d"}', "line 2 has half of a surrogate pair"),
        ("[" * 100_000, "nested too deeply"),
        ("[]", "no rows"),
        (" ", "empty"),
    ],
    ids=lambda value: repr(value)[:24],
)
def test_a_broken_file_names_the_line_and_the_cause(desk, content, cause):
    refusal = desk.refusal(desk.load, content, "a.json")
    assert refusal.startswith("bad_file") and cause in refusal


@pytest.mark.parametrize("name", ["a.json", "a.jsonl"])
def test_integers_among_fractions_come_back_as_integers(desk, name):
    desk.export(name, sql="SELECT column1 AS a FROM (VALUES (1), (2.5))")
    assert 'types {"a": "REAL"}' in desk.load(None, name).notes[-1]
    assert repr(desk.sql("SELECT a FROM t")) == "[(1,), (2.5,)]"
    assert repr(desk.read(None, name, types={"a": "REAL"})[1]) == "[(1.0,), (2.5,)]"


@pytest.mark.parametrize("name", ["a.json", "a.jsonl"])
def test_an_export_without_rows_can_be_appended(desk, name):
    desk.sql("CREATE TABLE t(a)")
    desk.export(name, table="t")
    assert desk.load(None, name, if_exists="append").inserted == 0


def test_only_keys_that_went_unused_are_called_not_imported(desk):
    notes = desk.load('{"columns": ["a"], "index": [0], "data": [[1]]}', "a.json").notes
    assert notes[-1].endswith("not imported: index")


@pytest.mark.parametrize(
    ("frame", "names", "rows"),
    [
        ({"a": {"0": 1, "1": 20}, "b": {"0": "é", "1": None}}, ["a", "b"], [(1, "é"), (20, None)]),
        ({"a": [1, 20], "b": ["é", None]}, ["a", "b"], [(1, "é"), (20, None)]),
        ({"0": ROWS[0], "1": ROWS[1]}, ["a", "b"], [(1, "é"), (20, None)]),
        ({"index": {"2": "x", "7": "y"}}, ["index_", "index"], [(2, "x"), (7, "y")]),
        ({"a": {"x": 1, "y": 2.5}, "b": {"y": "q", "x": "p"}}, ["index", "a", "b"], [("x", 1, "p"), ("y", 2.5, "q")]),
        ({"x": {"a": 1, "b": "p"}, "y": {"a": 2, "b": "q"}}, ["index", "a", "b"], [("x", 1, "p"), ("y", 2, "q")]),
        ({"owner": {"id": 1}, "repo": {"name": "x"}}, ["owner", "repo"], [('{"id":1}', '{"name":"x"}')]),
    ],
)
def test_an_object_that_pandas_saved_is_a_table(desk, frame, names, rows):
    assert desk.read(json.dumps(frame), "a.json") == (names, rows)
    assert len(desk.read(None, "a.json", key="")[1]) == 1


def test_an_object_that_could_be_read_either_way_names_the_argument(desk):
    content = '{"a": {"x": 1, "y": 2}, "b": {"x": 3, "y": 4}}'
    assert "give orient" in desk.load(content, "a.json").notes[-1]
    assert desk.read(content, "a.json", orient="columns") == (["index", "a", "b"], [("x", 1, 3), ("y", 2, 4)])
    assert desk.read(content, "a.json", orient="index") == (["index", "x", "y"], [("a", 1, 2), ("b", 3, 4)])
    for other in (json.dumps(ROWS), '{"a": 1}'):
        assert desk.refusal(desk.read, other, "a.json", orient="index").startswith("invalid_argument: orient")
