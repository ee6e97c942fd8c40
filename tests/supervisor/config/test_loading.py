import csv

import pytest

from keepline.supervisor.config.loading import ConfigError, load_config
from keepline.supervisor.runtime.folders import StateFolder

CLEAN = '# 코어 라우터 설정입니다\n[sqlite]\nroots = ["data"]\n[devices.r1]\nhost = "192.0.2.1"\ngroups = ["core"]\n'


@pytest.fixture
def load(tmp_path):
    def load(content):
        (file := tmp_path / "config.toml").write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_config(str(file), StateFolder(str(tmp_path / "state")))

    return load


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_a_config_saved_on_windows_reads_the_same(load, tmp_path, encoding):
    config = load(CLEAN.replace("\n", "\r\n").encode(encoding))
    assert config.keys.sqlite.roots == [str(tmp_path / "data")]
    assert [device.connect.host for device in config.inventory.select("core")] == ["192.0.2.1"]


def test_one_root_needs_no_brackets(load, tmp_path):
    keys = load('[sqlite]\nroots = "data"\n[roles.noc]\nroots = "client"').keys
    assert (keys.sqlite.roots, keys.roles["noc"].roots) == ([str(tmp_path / "data")], "client")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("[telnet]\nbufer_bytes = 1", 'unknown key "telnet.bufer_bytes"; did you mean "buffer_bytes"?'),
        (CLEAN.encode("utf-16"), "line 1 is not UTF-8, as TOML must be; save the file as UTF-8"),
        (f"\n\n{CLEAN}".encode("cp949"), "line 3 is not UTF-8"),
        ('[sqlite.databases]\nshop.db = "Orders"', "a path in quotes"),
        ("[sqllite]", 'did you mean "sqlite"?'),
        ("[telnet]\nbuffer_bytes = 1", "telnet.buffer_bytes: expected an integer >= 4096"),
        ('[telnet]\nallow_hosts = ["10.0.0.0/99"]', "10.0.0.0/99"),
        ("[roles.noc]\ncomands = []", 'unknown key "roles.noc.comands"; did you mean "commands"?'),
        ('[roles.noc]\ncommands = ["show ("]', 'roles.noc: "show (" is not a valid regular expression'),
        ('[roles.noc]\nconfirm = ["a{99999999999}"]', "is not a valid regular expression"),
        ('[server]\nnode = "a\\n"', "server.node"),
        ("[roles.admin]", "built in"),
        ("[telnet]\nrecord =\xa0true", "no-break space"),
        ("```toml\n[telnet]\n```", "``` lines"),
        ('[devices.r1]\nhost = "h"\nplatform = "junos_"', "device r1"),
        ("[telnet]\ninventory = “a.csv”", "curly quotes"),
        ('[telnet]\ninventory = "C:\\lab\\a.csv"', "single quotes"),
        ('[telnet]\ninventory = "missing.csv"', "missing.csv"),
    ],
)
def test_a_wrong_config_is_refused_with_its_cause(load, content, message):
    with pytest.raises(ConfigError) as raised:
        load(content)
    assert message in str(raised.value)


OVERSIZED = {
    "arrays": (lambda: "\na = " + "[" * 100_000, "line 2 is nested more than 32 deep"),
    "tables": (lambda: "a = " + "{a = " * 100_000, "nested more than 32 deep"),
    "dotted key": (lambda: "a" + ".a" * 1_000_000 + " = 1", "nested more than 32 deep"),
    "quoted header": (lambda: "[a" + ' . "a"' * 100_000 + "]", "nested more than 32 deep"),
    "size": (lambda: "#" * (16 << 20) + "\n", "more than 16 MiB"),
}


@pytest.mark.parametrize("kind", OVERSIZED)
@pytest.mark.parametrize("name", ["config.toml", "acme.toml"])
def test_a_huge_or_deep_file_is_refused_with_its_limit(load, tmp_path, kind, name):
    make, message = OVERSIZED[kind]
    (tmp_path / name).write_text(content := make())
    with pytest.raises(ConfigError) as raised:
        load(content if name == "config.toml" else '[telnet]\nplatforms = ["acme.toml"]')
    assert f"{name}: " in str(raised.value) and message in str(raised.value)


def test_brackets_and_dots_in_text_are_no_nesting(load):
    noise = "[{" * 40 + "1." * 40
    texts = [f'"\\"{noise}"', f"'{noise}'", f'"""\n""{noise}""""', f"'''\n''{noise}''''"]
    described = "".join(f'"{number}.db" = {text} # {noise}\n' for number, text in enumerate(texts))
    assert [noise in text for text in load(f"[sqlite.databases]\n{described}").keys.sqlite.databases.values()] == [
        True
    ] * 4


BAD_INVENTORIES = {
    "size": (lambda: b"name,host\n" + b"x" * (16 << 20), "more than 16 MiB"),
    "lines": (lambda: b"name,host\n" + b"\n" * 2_000_000, "more than 1,048,576 lines"),
    "devices": (lambda: b"name,host\n" + b"r,h\n" * 200_001, "more than 200,000 devices"),
    "columns": (lambda: b"name,host" + b"".join(b",c%d" % n for n in range(100_000)), "1,000 columns"),
    "long header": (lambda: b"name" + b"x" * 200_000, "names the columns"),
    "no header": (lambda: b'name,"\n' * 500_000, "among its first 100"),
    "long field": (lambda: b"name,host\nr1," + b"x" * 200_000, "line 2: field larger than field limit (131072)"),
    "deep pattern": (lambda: b"name,host,prompt\nr1,h," + b"(" * 990, "line 2"),
    "deep value": (lambda: b"name,host,port\nr1,h," + b"[" * 100_000, "line 2"),
    "binary": (lambda: b"\x89PNG\r\n\x1a\n" + bytes(range(256)) * 9, "binary"),
    "platform": (lambda: b"name,host,platform\nr1,h,junos_", "device r1"),
}


@pytest.mark.parametrize("kind", BAD_INVENTORIES)
def test_an_inventorys_error_names_it_and_not_the_config(load, tmp_path, kind, request):
    raised_limit = csv.field_size_limit(131072)  # a supervisor's; the workers' tests raise it for the whole process
    request.addfinalizer(lambda: csv.field_size_limit(raised_limit))
    make, message = BAD_INVENTORIES[kind]
    (tmp_path / "devices.csv").write_bytes(make())
    with pytest.raises(ConfigError) as raised:
        load('[telnet]\ninventory = "devices.csv"')
    assert "devices.csv" in (said := str(raised.value)) and message in said and "config.toml" not in said
