"""No failure is called `done`."""

import pytest

from keepline.protocol.dialogue import LineWarning
from keepline.protocol.errors import ToolError
from support.simulated_line import HANG_UP, KEY, SimulatedLine, cli, does, read_line

LOG = b"%SYS-5-CONFIG_I: Configured from vty0\r\n"
FILLER = b"row\r\n" * 9


def session(answers, prompt=b"r1#", **options):
    line = SimulatedLine(cli({"ok": b"", **answers}, prompt), **options)
    line.run("ok")
    line.typed = ""
    return line


def configure(answer, command="first", **options):
    line = session({"conf": does(b"Enter commands\r\n", then=b"r1(config)#"), command: answer}, **options)
    return line.run(f"conf\n{command}\nok")


@pytest.mark.parametrize("restarts", [(), range(1, 99)])
@pytest.mark.parametrize("platform", ["generic", "cisco_ios", "frr"])
@pytest.mark.parametrize("around", [b"", FILLER])
def test_in_configuration_whatever_has_the_shape_of_a_complaint_is_one(platform, around, restarts):
    result = configure(around + b"% Widgets come in pairs\r\n" + around, platform=platform, restarts=restarts)
    assert (result.status, result.failed_line, result.device_error) == ("error", 2, "% Widgets come in pairs")
    assert result.warnings is None


@pytest.mark.parametrize("restarts", [(), range(1, 99)])
@pytest.mark.parametrize(
    "remark", ["% Access VLAN does not exist. Creating vlan 5", "% Not all config may go", "Moved"]
)
def test_other_words_in_configuration_are_warnings(remark, restarts):
    result = configure(LOG + remark.encode() + b"\r\n", platform="cisco_ios", restarts=restarts)
    assert (result.status, result.warnings) == ("done", [LineWarning(2, remark)])


@pytest.mark.parametrize(("command", "answer"), [("first", LOG), ("do show x", b"% of total\r\n5\r\n"), ("first", b"")])
def test_log_lines_and_listings_in_configuration_are_neither(command, answer):
    result = configure(answer, command)
    assert (result.status, result.warnings) == ("done", None)


def test_outside_configuration_the_shape_is_not_enough():
    assert session({"go": b"% of total\r\n"}).run("go").status == "done"


def test_warnings_are_bounded():
    line = session({"conf": does(then=b"r1(config)#"), "x": b"word\r\n" * 500})
    warnings = line.run("conf\n" + "x\n" * 300).warnings
    assert (len(warnings), len(warnings[0].text)) == (200, 1000)


@pytest.mark.parametrize("output", [b"%s" + FILLER, FILLER + b"%s", FILLER + b"%s" + b"[  1.000000] up\r\n" * 9])
@pytest.mark.parametrize("cut", [1, 999])
def test_a_complaint_stands_at_either_end_log_lines_aside(output, cut):
    line = session({"go": output % b"% Invalid input\r\n"}, cuts=[cut])
    assert line.run("go").device_error == "% Invalid input"


@pytest.mark.parametrize(
    ("after", "arguments", "prompt"),
    [
        ((), {"until": "r1#"}, "r1#"),
        ((), {"until": "never"}, "r1#"),
        ((99,), {"until": "Invalid"}, ""),
        ((99,), {"quiet_s": 1}, ""),
        ((99,), {"timeout_s": 1}, ""),
        ((HANG_UP,), {}, ""),
    ],
)
def test_the_verdict_is_the_same_whatever_ended_the_wait(after, arguments, prompt):
    result = session({"go": does(b"% Invalid input\r\n", *after)}).run("go", **arguments)
    assert (result.status, result.device_error, result.prompt) == ("error", "% Invalid input", prompt)


def test_a_question_after_a_complaint_is_still_a_question():
    result = session({"go": does(b"% Bad address\r\nAddress []? ", 99)}).run("go")
    assert (result.status, result.device_error) == ("question", "% Bad address")


def test_the_last_lines_so_far_are_the_middle_of_a_command_that_still_runs():
    complaint = b"find: /proc: Permission denied\r\n"
    line = session({"go": does(FILLER + complaint, 2, complaint, 2, FILLER)})
    assert [line.run(command, timeout_s=1.5).status for command in ("go", None, None)] == ["running", "running", "done"]


@pytest.mark.parametrize("restarts", [(), range(1, 999, 7)])
def test_fail_on_sees_every_line_though_neither_the_result_nor_the_ring_holds_it(restarts):
    flood = b"fine\r\n" * 30_000
    line = session({"go": flood + b"sector 7: BAD\r\n" + flood}, ring=1 << 16, cuts=[9000], restarts=restarts)
    result = line.run("go\nok", fail_on="BAD$", max_bytes=100)
    assert (result.status, result.device_error, line.typed) == ("error", "sector 7: BAD", "go\r")


def test_fail_on_is_tried_on_one_line_at_a_time_and_never_on_the_echo():
    assert session({"echo BAD": b"B\r\nAD\r\n"}).run("echo BAD", fail_on=r"B\s*AD").status == "done"


def test_fail_on_and_the_prompt_end_a_wait_for_until():
    line = session({"go": b"3 FAILED\r\n"})
    assert line.run("go", until="PASSED", fail_on="FAILED").device_error == "3 FAILED" and line.took < 1


def test_a_quoted_line_is_cut_around_its_match():
    result = session({"go": b"a" * 3000 + b"BAD" + b"b" * 3000 + b"\r\n"}).run("go", fail_on="BAD")
    assert result.device_error == "a" * 500 + "BAD" + "b" * 497


def shell(commands, prompt=b"$ ", pause_s=0):
    """Each command is its answer, its exit code, and the prompt that follows."""
    code = 0
    while True:
        yield prompt
        if (command := (yield from read_line())) == "echo exit=$?":
            yield from does(pause_s, b"exit=%d\r\n" % code)()
            code = 0
        elif command:
            steps, code, prompt = (*commands[command], prompt)[:3]
            yield from does(*steps)()


@pytest.mark.parametrize("restarts", [(), range(1, 99)])
def test_the_exit_code_decides(restarts):
    commands = {"noisy": ([b"sh: x: not found\r\n"], 0), "bad": ([b"3 failed\r\n"], 7)}
    line = SimulatedLine(shell(commands), platform="linux", restarts=restarts)
    passed, failed = line.run("noisy\n\n", check_exit=True), line.run("noisy\nbad\nnoisy", check_exit=True)
    assert (passed.status, passed.exit_code, passed.output, passed.unread) == ("done", 0, "sh: x: not found", None)
    assert (failed.status, failed.exit_code, failed.failed_line, failed.device_error) == ("error", 7, 2, "exit code 7")


def test_fail_on_counts_beside_the_exit_code():
    result = SimulatedLine(shell({"go": ([b"BAD\r\n"], 0)})).run("go", check_exit=True, fail_on="BAD")
    assert (result.status, result.device_error, result.exit_code) == ("error", "BAD", 0)


def test_the_exit_code_is_not_asked_for_amid_a_statement_or_in_another_program():
    commands = {"cat <<E": ([], 0, b"> "), "text": ([], 0), "E": ([], 3, b"$ "), "python": ([], 0, b">>> ")}
    line = SimulatedLine(shell(commands))
    assert line.run("cat <<E\ntext\nE", check_exit=True).exit_code == 3
    assert line.run("python", check_exit=True).status == "running"
    assert line.typed == "cat <<E\rtext\rE\recho exit=$?\rpython\r"


def test_a_statement_that_is_left_open_has_not_succeeded():
    result = SimulatedLine(shell({'echo "a': ([], 0, b"> ")})).run('echo "a', check_exit=True)
    assert result.status == "error" and "rest of a statement" in result.device_error


@pytest.mark.parametrize("pause_after", [b"Test 1 ->", b"<testsuite>", b"step>"])
def test_with_check_exit_only_a_shells_prompt_ends_a_line(pause_after):
    assert SimulatedLine(shell({"go": ([pause_after, 9, b"\r\n"], 1)})).run("go", check_exit=True).exit_code == 1


def test_a_new_shell_prompt_is_asked_too():
    assert SimulatedLine(shell({"su": ([], 1, b"root@box:~# ")})).run("su", check_exit=True).exit_code == 1


@pytest.mark.parametrize(("steps", "pause_s"), [([b"x: not found\r\n", 3], 0), ([], 3)], ids=["command", "question"])
def test_a_later_run_gets_the_exit_code_of_a_slow_line(steps, pause_s):
    line = SimulatedLine(shell({"go": (steps, 7)}, pause_s=pause_s))
    assert line.run("go", check_exit=True, timeout_s=2).status == "running"
    assert (line.run().exit_code, line.run(check_exit=True).exit_code, line.run().exit_code) == (7, 7, None)
    assert line.typed == "go\recho exit=$?\r"


def test_the_exit_code_follows_the_answer_to_a_question():
    line = SimulatedLine(shell({"rm": ([b"x: not found\r\nSure? [y/n] ", KEY, KEY, b"y\r\n"], 1)}))
    asked = line.run("rm", check_exit=True)
    assert (asked.status, asked.device_error, line.run("y").exit_code) == ("question", None, 1)


def test_a_device_that_gives_no_exit_code_has_not_succeeded():
    assert "no exit code" in session({}).run("ok", check_exit=True).device_error


@pytest.mark.parametrize("settings", [{"platform": "cisco_ios"}, {"until": "END"}, {"quiet_s": 1}])
def test_check_exit_is_refused_where_there_are_no_exit_codes(settings):
    line = SimulatedLine(cli(), **settings)
    with pytest.raises(ToolError, match="has no exit codes"):
        line.run("ok", check_exit=True)
    assert line.typed == ""
