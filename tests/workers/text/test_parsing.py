import subprocess
import sys

import pytest
from ntc_templates.parse import parse_output as reference

from keepline.protocol.messages import JobLimits
from keepline.protocol.text import Parse
from keepline.workers.jobs import Job
from keepline.workers.text.parsing import parse_output

BRIEF = (
    "Interface              IP-Address      OK? Method Status                Protocol\n"
    "GigabitEthernet1       192.0.2.1       YES manual up                    up"
)
WORDS = "Value {} (\\S+)\n\nStart\n  ^${{{}}} -> Record\n"


def parse(platform, command, output, *folders, timeout_s=30):
    return parse_output(Parse(platform, command, output, list(map(str, folders))), Job(JobLimits(timeout_s)))


def template(path, column="WORD"):
    path.write_text(WORDS.format(column, column))


@pytest.mark.parametrize("command", ["show ip interface brief", " sh  ip int br"])
def test_bundled_templates_give_what_their_own_library_gives(command):
    rows = parse("cisco_ios", command, BRIEF).parsed
    assert rows == reference("cisco_ios", "show ip interface brief", BRIEF) and rows[0]["ip_address"] == "192.0.2.1"


@pytest.mark.parametrize(
    ("platform", "command", "output", "cause"),
    [
        (None, "show version", "", "set platform"),
        ("cisco_ios", "frobnicate", "", 'no template for "frobnicate"'),
        ("cisco_ios", "show clock\nshow version", "", "one command"),
    ],
)
def test_what_cannot_be_parsed_says_why(platform, command, output, cause):
    result = parse(platform, command, output)
    assert result.parsed is None and cause in result.parse_error


def test_own_templates_are_found_by_name_and_come_first(tmp_path):
    template(tmp_path / "cisco_ios_show_ip_interface_brief.textfsm")
    template(tmp_path / "cat_proc_uptime.textfsm")
    assert parse("cisco_ios", "sh ip int br", "a\nb", tmp_path).parsed == [{"word": "a"}, {"word": "b"}]
    assert parse(None, "cat /proc/uptime", "12", tmp_path).parsed == [{"word": "12"}]
    assert parse("cisco_ios", "show clock", "", tmp_path).parsed == []


def test_an_abbreviation_with_two_meanings_is_not_guessed(tmp_path):
    template(tmp_path / "box_show_ports.textfsm")
    template(tmp_path / "box_show_power.textfsm")
    assert "spell the command out" in parse("box", "sh po", "", tmp_path).parse_error


def test_an_index_can_join_templates_by_key(tmp_path):
    (tmp_path / "index").write_text("# ours\nTemplate, Hostname, Platform, Command\n\na:b, .*, box, po[[rts]]\n")
    for name in "ab":
        rule = f"Value Key PORT (\\d)\nValue {name} (\\w+)\n\nStart\n  ^{name} ${{PORT}} ${{{name}}} -> Record\n"
        (tmp_path / name).write_text(rule)
    assert parse("box", "por", "a 1 up\na 2 down\nb 2 slow", tmp_path).parsed == [
        {"port": "1", "a": "up", "b": ""},
        {"port": "2", "a": "down", "b": "slow"},
    ]


def test_an_edited_template_takes_effect_and_no_rows_carry_over(tmp_path):
    template(tmp_path / "list.textfsm")
    assert [parse("box", "list", word, tmp_path).parsed for word in "ab"] == [[{"word": "a"}], [{"word": "b"}]]
    template(tmp_path / "list.textfsm", "LONGER")
    assert parse("box", "list", "a", tmp_path).parsed == [{"longer": "a"}]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("list.textfsm", b"nonsense", "not a valid TextFSM template"),
        ("list.textfsm", b"\xff", "cannot be read"),
        ("list.textfsm", b"Value X ((a+)+b)\n\nStart\n  ^${X}\n", "ran for over"),
        ("list.textfsm", b"Value X (b)\n\nStart\n  ^. -> Error\n", "does not fit list.textfsm"),
        ("index", b"", "must begin with a header"),
        ("index", b"Template, Command\nx, (", "bad row"),
        ("index", b"Template, Command\nmissing, list", "cannot be read"),
    ],
)
def test_a_broken_template_is_a_parse_error(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    assert cause in parse("box", "list", "a" * 60, tmp_path, timeout_s=1).parse_error


def test_the_worker_imports_no_parser_until_one_is_needed():
    code = "import sys, keepline.workers.text.worker; print({'pyte', 'textfsm', 'ntc_templates'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "set()\n"


@pytest.mark.parametrize("platform", [None, "cisco_ios"])
@pytest.mark.parametrize(
    ("output", "rows"),
    [
        ('\n{\n "routerId": "a", "peers": {"b": [1, null]}\n}\n', [{"routerId": "a", "peers": {"b": [1, None]}}]),
        ('[{"a": 1}, 2, [3]]', [{"a": 1}, {"value": 2}, {"value": [3]}]),
        ('{"a": 1}\n{"a": 2, "a": 2}', [{"a": 1}, {"a": 2}]),
        ("[]", []),
        (f"[{2**128 + 1}, 0.10000000000000001, 0.0e999]", [{"value": 2**128 + 1}, {"value": 0.1}, {"value": 0.0}]),
        *[(f"[{n}]", [{"value": n}]) for n in ("NaN", "1e999", "1e-999", "1769896800.123456789", "9" * 5000)],
    ],
    ids=lambda value: str(value)[:20],
)
def test_json_is_taken_as_it_is(platform, output, rows):
    assert parse(platform, "show ip interface brief", output).parsed == rows


@pytest.mark.parametrize(
    ("output", "said"),
    [
        ('{"a": 1, "a": 2}', '"a"'),
        ('["\\ud800"]', "surrogate"),
        ("[" * 200 + "]" * 200, "nested"),
        ("[" * 100_000, "nested"),
        ("[1] 4242", "platform"),
        ('{"a": 1', "platform"),
        ("7", "platform"),
        ("", "platform"),
    ],
    ids=lambda value: value[:20],
)
def test_what_is_not_wholly_json_or_would_be_spoiled_is_not_passed_on(output, said):
    result = parse(None, "show", output)
    assert result.parsed is None and said in result.parse_error
