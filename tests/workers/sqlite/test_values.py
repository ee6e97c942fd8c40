import base64

import apsw
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from keepline.workers.sqlite import lexer


def b64(data):
    return base64.b64encode(data).decode()


VALUES = st.one_of(
    st.none(),
    st.text(),
    st.floats(allow_nan=False, allow_infinity=False),
    st.integers(-(2**63), 2**63 - 1).map(lambda n: n if abs(n) < 2**53 else {"$int": str(n)}),
    st.binary().map(lambda data: {"$blob": b64(data)}),
    st.binary().map(lambda data: {"$text": b64(data + b"\xff")}),
    st.sampled_from([{"$real": "inf"}, {"$real": "-inf"}, 2**53 - 1, {"$int": str(2**53)}]),
)


@settings(derandomize=True, deadline=None, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(values=st.lists(VALUES, max_size=15))
def test_every_value_comes_back_as_it_went_in(db, values):
    db.run("CREATE TABLE IF NOT EXISTS t(v); DELETE FROM t")
    db("Insert", table="t", rows=[{"v": value} for value in values])
    assert repr(db.rows("SELECT v FROM t ORDER BY rowid")) == repr([[value] for value in values])


def test_text_that_is_no_utf8_stays_text_in_every_position(db):
    bad = {"$text": "/0E="}
    db("CreateTable", table="t", columns=[{"name": "v", "default": bad}])
    assert db.run("INSERT INTO t DEFAULT VALUES RETURNING v, typeof(v)")["rows"] == [[bad, "text"]]
    assert db("Update", table="t", values={"v": bad}, where="v = ?", params=[bad])["changes"] == 1
    assert db.rows("SELECT hex(v), v REGEXP 'A$' FROM t") == [["FF41", 1]]


def test_the_rest_of_the_process_still_refuses_bad_text(db):
    db.rows("SELECT CAST(x'ff' AS TEXT)")
    with pytest.raises(UnicodeDecodeError):
        b"\xff".decode()
    with pytest.raises(UnicodeEncodeError):
        "\udcff".encode()


def test_booleans_are_numbers_and_structures_are_json(db):
    assert db.rows("SELECT ?, ?, ?, ?", True, False, [1, "é"], {"a": None}) == [[1, 0, '[1,"é"]', '{"a":null}']]


@pytest.mark.parametrize("value", [2**63, {"$int": "x"}, {"$blob": "!"}, {"$blob": 5}, {"$real": "nan"}])
def test_a_value_that_cannot_be_stored_is_refused(db, value):
    assert db.error("Query", sql="SELECT ?", params=[value])["code"] == "invalid_argument"


PIECES = ["';'", '"a;b"', "`;`", "[;]", "'it''s;'", "1 -- ;'\n", "/* ;' */ 2", "4 - -1", "6 / 2", "'--'", "'/*'"]


@settings(derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.sampled_from(PIECES), st.sampled_from([";", ";;", "; -- x;\n", ";/*;*/\ufeff"]))))
def test_a_script_is_cut_where_sqlite_cuts_it(statements):
    expected = [f"SELECT 1 AS {p};" if p[0] in '"`[' else f"SELECT {p};" for p, _ in statements]
    script = "".join(sql[:-1] + end for sql, (_, end) in zip(expected, statements, strict=True))
    found = [sql for _, sql in lexer.split(script)]
    assert found == expected
    memory = apsw.Connection(":memory:")
    assert [memory.execute(sql).fetchone() for sql in found] == memory.execute(script).fetchall()
