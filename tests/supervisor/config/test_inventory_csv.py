import subprocess
import sys

import pytest

from keepline.supervisor.config.inventory_csv import read_rows

PLAIN = "Name,Host,Password env,Site\nr1,10.0.0.1,PW,서울 본사\nr2,10.0.0.2,,부산 지사\n"
ROWS = [
    {"name": "r1", "host": "10.0.0.1", "password_env": "PW", "site": "서울 본사"},
    {"name": "r2", "host": "10.0.0.2", "site": "부산 지사"},
]
FORMS = {
    "excel": PLAIN.replace(",", ";").replace("\n", "\r\n").encode("utf-8-sig"),
    "unicode text": PLAIN.replace(",", "\t").encode("utf-16"),
    "code page": PLAIN.encode("cp949"),
    "cr": PLAIN.replace("\n", "\r"),
    "aligned pipes": PLAIN.replace(",", "  | "),
    "titles": "sep=,\nDevices, by name\n\n" + PLAIN,
    "empty rows and columns": PLAIN.replace("\n", ",,\n,,,\n\n"),
    "a heading of two lines": PLAIN.replace("Password env", '"Password\nenv"'),
    "code fence": f"```csv\n{PLAIN}```\n",
}


def read(tmp_path, content):
    (file := tmp_path / "lab.csv").write_bytes(content.encode() if isinstance(content, str) else content)
    return list(read_rows(str(file)))


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_rows(tmp_path, form):
    assert [cells for _, cells in read(tmp_path, FORMS[form])] == ROWS


def test_rows_are_numbered_as_an_editor_shows_them(tmp_path):
    assert [line for line, _ in read(tmp_path, 'Lab\nname,host,site\n\na,h,"x\ny"\nb,h\n')] == [4, 6]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", 'names the columns "name" and "host"'),
        ("name,address\nr1,h\n", 'begins with "name,address"'),
        ("name,host,Host\nr1,a,b\n", 'line 1: 2 columns are called "host"'),
        ("name,host,groups\nr1,h,edge,seoul\n", "line 2: 4 fields, but the header has 3"),
        ('name,host,site\nr1,h,"open\nr2,h,x\n', "line 2: unexpected end of data"),
    ],
)
def test_a_broken_inventory_names_the_cause(tmp_path, content, cause):
    with pytest.raises(ValueError, match=cause):
        read(tmp_path, content)


def test_an_ascii_inventory_keeps_chardet_out_of_start_up(tmp_path):
    (file := tmp_path / "lab.csv").write_text("name,host\nr1,h\n")
    script = f"""import sys
from keepline.supervisor.config.inventory_csv import read_rows
print(len(list(read_rows({str(file)!r}))), "chardet" in sys.modules)"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "1 False\n"
