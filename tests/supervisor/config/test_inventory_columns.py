import pytest

from keepline.supervisor.config.inventory import read_inventory


def read(tmp_path, column):
    (file := tmp_path / "lab.csv").write_text(f"name,host,{column}\nr1,127.0.0.1,2301\n")
    return read_inventory({}, str(file), str).devices


@pytest.mark.parametrize("column", ["Remarks", "site", "location", "notes", "comment", "description"])
def test_a_spreadsheets_own_columns_are_ignored(tmp_path, column):
    assert read(tmp_path, column)["r1"].connect.host == "127.0.0.1"


@pytest.mark.parametrize("column", ["prot", "Telnet port", "user", "password_command"])
def test_a_column_that_resembles_a_key_is_refused(tmp_path, column):
    with pytest.raises(ValueError, match="line 2: unknown key"):
        read(tmp_path, column)
