"""Encodings' names, in every process that reads a session or a file."""

from support.devices import router


def test_a_session_and_its_recording_read_a_name_as_a_browser_does(mcp, device):
    box = device(router({b"price \x80": b"\x93\x81\x80\x94\r\n"}))
    session = mcp.connect(box, encoding="latin1", record=True)
    assert mcp.call("telnet_run", session_id=session, command="price €")["output"].replace("\x81", "") == "“€”"
    mcp.call("telnet_disconnect", session_id=session)
    assert "€”" in str(mcp.call("telnet_history", session_id=session))


def test_so_do_imports_and_exports(mcp, tmp_path):
    db, data = str(tmp_path / "a.db"), b"name,n\r\n\x9d\xef\xa3\xe1,1\r\n"
    (source := tmp_path / "in.csv").write_bytes(data)
    mcp.call("sqlite_import", db_path=db, file=str(source), table="t", encoding="big5")
    assert mcp.call("sqlite_query", db_path=db, sql="SELECT name FROM t")["rows"] == [["嘅€"]]
    mcp.call("sqlite_export", db_path=db, file=str(copy := tmp_path / "out.csv"), table="t", encoding="big5")
    assert copy.read_bytes() == data
