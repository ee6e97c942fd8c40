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
