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


def test_how_a_device_answers_can_be_set_in_either_kind_of_inventory(tmp_path):
    header = "name,host,Enable,Until,Quiet s,Encoding,Enabled,Unit,Warranty until"
    (csv := tmp_path / "lab.csv").write_text(f"{header}\nrow,h,yes,^END,0.5,euc-kr,no,4,2030\n")
    table = {"host": "h", "enable": True, "until": "^END", "quiet_s": 0.5, "encoding": "euc-kr"}
    row, table = (each.connect for each in read_inventory({"table": table}, str(csv), str).devices.values())
    assert row == table and (row.enable, row.until, row.quiet_s, row.encoding) == (True, "^END", 0.5, "cp949")
