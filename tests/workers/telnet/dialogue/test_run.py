import tracemalloc

import msgspec
import pytest

from keepline.protocol.dialogue import MAX_COMMAND_LINES
from keepline.protocol.errors import ToolError
from support.simulated_line import (
    GO_AHEAD,
    HANG_UP,
    KEY,
    WAKE,
    WILL_ECHO,
    SimulatedLine,
    cli,
    does,
    hidden,
    paged,
    read_line,
)

VERSION = {"show version": b"v1\r\n"}
LINES = [f" line {n}" for n in range(70)]
LOG = b"*Mar  1 00:01:02: %LINK-3-UPDOWN: Interface Gi1, changed state to up"


@pytest.fixture(params=[1 << 16, 1], ids=["whole", "bytewise"])
def connect(request):
    """A session whose prompt has been learned."""

    def connect(answers=None, *, prompt=b"r1#", echo=lambda text: text, **options):
        line = SimulatedLine(cli({**VERSION, **(answers or {})}, prompt, echo=echo), cuts=[request.param], **options)
        assert outcome(line.run("show version")) == ("done", "v1")
        line.typed = ""
        return line

    return connect


def outcome(result):
    return result.status, result.output


@pytest.mark.parametrize(
    "prompt",
    [
        *["r1#", "r1>", "<HUAWEI>", "[~HUAWEI]", "[edit]\r\nops@mx1# ", "{master:0}\r\nops@ex> ", "pi@box:~ $ ", "$ "],
        *["RP/0/CPU0:a.b(x)+1#", "=> ", "[admin@gw] > ", "FGT (global) # ", "C:\\Users\\a>", "box% ", "서버1# "],
        *[
            "\x1b]0;title\x07\x1b[1;32mpi@box\x1b[0m:~$ \x1b[6n",
            "\r\0Hostname> ",
            "Command: ",
            "* ",
            ">>> ",
            " sw1# ",
            "┌──(pi㉿kali)-[~]\r\n└─$ ",
        ],
    ],
)
def test_once_learned_a_prompt_ends_a_run_at_once(connect, prompt):
    line = connect(prompt=prompt.encode())
    result = line.run("show version")
    assert (*outcome(result), result.unread, line.took) == ("done", "v1", None, 0)


@pytest.mark.parametrize(
    "prompts",
    [
        ["r1>", "r1#", "r1(config)#", "r1(config-if)#"],
        ["<HW>", "[HW]", "[*HW-GigabitEthernet0/0/1]", "<HW>"],
        ["pi@box:~ $ ", "pi@box:/tmp/a b $ ", "(venv) pi@box:~ $ "],
        ["[root@box ~]# ", "[root@box etc]# "],
        ["/ # ", "/tmp # ", "~ # "],
        ["[admin@gw] > ", "[admin@gw] /ip address> "],
        ["FGT # ", "FGT (interface) # "],
        ["ops@mx1> ", "ops@mx1# "],
        ["*A:sr1# ", "A:sr1# "],
    ],
)
def test_modes_and_folders_are_followed_without_a_wait(connect, prompts):
    line = connect({f"go {n}": does(then=each.encode()) for n, each in enumerate(prompts)}, prompt=prompts[0].encode())
    for n, prompt in enumerate(prompts):
        assert (line.run(f"go {n}").prompt, line.took) == (prompt.strip(), 0)


@pytest.mark.parametrize("name", ["edge7", "core-r1"])
def test_a_new_host_name_is_learned(connect, name):
    line = connect({f"hostname {name}": does(then=f"{name}#".encode())})
    result = line.run(f"hostname {name}")
    assert (*outcome(result), result.prompt) == ("done", "", f"{name}#")
    assert (line.run("show version").output, line.took) == ("v1", 0)


def test_a_prompt_with_no_sign_at_its_end_is_followed(connect):
    line = connect({"cd": does(then="➜  app git:(main) ✗ ".encode())}, prompt="➜  ~ ".encode())
    assert line.run("cd").prompt == "➜  app git:(main) ✗" and line.took < 0.1


def test_a_prompt_that_counts_is_learned(connect):
    line = connect({f"c{n}": does(then=b"sw.%d # " % n) for n in range(2, 12)}, prompt=b"sw.1 # ")
    line.run("c2")
    assert [(line.run(f"c{n}").prompt, line.took) for n in (3, 11)] == [("sw.3 #", 0), ("sw.11 #", 0)]


@pytest.mark.parametrize(
    ("piece", "pause"),
    [("banner motd #", 1), ("<config>", 1), ("[OK]", 1), ("to r1#", 0.3), ("r2#", 0.3), ("Erasing:", 1), ("#", 1)]
    + [(piece, 20) for piece in ("50%", "#####", "Building...", "====>", "", "<a>b</a>", "  <name>", "<up/>")],
)
def test_a_pause_after_text_that_is_not_the_prompt_ends_nothing(connect, piece, pause):
    line = connect({"go": does(b"a\r\n" + piece.encode(), pause, b"\r\nend\r\n")})
    assert outcome(line.run("go")) == ("done", f"a\n{piece}\nend")


def test_a_pause_in_a_huawei_configuration_ends_nothing(connect):
    line = connect({"go": does(b"!V200\r\n#", 9, b"\r\nreturn\r\n")}, prompt=b"<HW>")
    assert outcome(line.run("go")) == ("done", "!V200\n#\nreturn")


@pytest.mark.parametrize(("prompt", "more"), [(b">>> ", b"... "), (b"sqlite> ", b"   ...> ")])
def test_a_statement_may_go_on_over_several_lines(connect, prompt, more):
    line = connect({"begin": does(then=more), "  on": b"", "end": does(b"3\r\n", then=prompt)}, prompt=prompt)
    assert outcome(line.run("begin\n  on\nend")) == ("done", "3") and line.took < 0.1


@pytest.mark.parametrize("cut", [1, 7, 999])
@pytest.mark.parametrize(
    ("prompt", "reply"),
    [
        (b"\x1b[4;1HC:\\>\x1b[K\x1b[5;1H\x1b[K\x1b[4;5H", b"ver\x1b[2;1Hone\x1b[3;1Htwo"),
        (b"\x1b[24;1Hsw# \x1b[24;1H\x1b[24;5H", b"\x1b[24;5Hver\x1b[24;0H\x1bE\x1b[24;1H\x1b[2Kone\r\ntwo\r\n"),
    ],
    ids=["Windows", "ProCurve"],
)
def test_a_device_may_place_the_cursor_instead_of_ending_lines(prompt, reply, cut):
    line = SimulatedLine(does(prompt, *[KEY] * 4, reply + prompt)(), cuts=[cut])
    assert outcome(line.run("ver")) == ("done", "one\ntwo") and line.took < 1
    line.idle(1)
    assert outcome(line.run()) == ("done", "")


def test_comments_are_not_a_root_prompt(connect):
    text = "# one\n#\n# 2024-01-01 10:00:00 edited\nvalue\n#"
    line = connect({"cat": text.replace("\n", "\r\n").encode() + b"\r\n"}, prompt=b"# ")
    assert outcome(line.run("cat")) == ("done", text)


def test_the_prompt_on_a_line_inside_the_output_is_output(connect):
    assert outcome(connect({"cat": b"a\r\nr1#\r\nb\r\n"}, prompt=b"r1# ").run("cat")) == ("done", "a\nr1#\nb")


@pytest.mark.parametrize("text", ["abc", "no newline", "x" * 30_000])
def test_output_without_a_final_newline_is_parted_from_the_prompt(text):
    line = SimulatedLine(cli({"go": text.encode()}, b"board# "), cuts=[700])
    result = line.run("go")
    assert (result.output, result.prompt) == (text, "board#")


def test_a_callers_prompt_needs_no_learning():
    line = SimulatedLine(cli({"go": does(b"r1#", 5, b"\r\n")}, b"ready."), prompt=r"ready\.", offers=WILL_ECHO)
    result = line.run("go")
    assert (result.output, result.prompt, line.took) == ("r1#", "ready.", 5)


def test_a_go_ahead_marks_a_prompt():
    def mud():
        for status in (b"10hp, rested ", b"9hp, hungry "):
            yield status
            yield GO_AHEAD
            yield from read_line(hidden)
            yield b"A cave.\r\n"

    line = SimulatedLine(mud(), offers=WILL_ECHO)
    result = line.run("look")
    assert (*outcome(result), result.prompt, line.took) == ("done", "A cave.", "9hp, hungry", 0)


LONG = "show interfaces description | include uplink-to-the-core"
ECHOES = {
    "wrapped": lambda text: "\r\r\n".join(text[at : at + 20] for at in range(0, len(text), 20)),
    "wrapped by readline": lambda text: " \r".join(text[at : at + 20] for at in range(0, len(text), 20)),
    "wrapped by Huawei": lambda text: text[:9] + " \x1b[1D" + text[9:],
    "scrolled": lambda text: text[:30] + "\b" * 30 + "$" + text[-29:] if len(text) > 30 else text,
    "redrawn": lambda text: "".join(f"\rr1#{text[:n]}\x1b[K" for n in range(len(text) + 1)),
    "twice": lambda text: f"{text}\r\n\rr1#{text}",
    "upper case": str.upper,
    "cut short": lambda text: text[:32],
    "masked": lambda text: text.replace("uplink", "******"),
    "completed": lambda text: text.replace("include", "includes"),
    "with a NUL": lambda text: "^@" + text,
    "none": hidden,
}


@pytest.mark.parametrize("kind", ECHOES)
def test_the_echo_is_removed(kind):
    line = SimulatedLine(cli({**VERSION, LONG: b"Gi1 up\r\n"}, echo=ECHOES[kind]), offers=WILL_ECHO)
    assert [line.run(command).output for command in ("show version", LONG)] == ["v1", "Gi1 up"]


@pytest.mark.parametrize("output", ["Unknown thing: bogus", "bogus: no idea", "bog", "bog\nend", LOG.decode()])
def test_without_an_echo_no_output_is_mistaken_for_one(output):
    line = SimulatedLine(cli({"bogus": output.encode() + b"\r\n"}, echo=hidden))
    assert line.run("bogus").output == output


def test_output_that_repeats_the_command_is_kept(connect):
    assert connect({"hello": b"hello\r\nhello\r\n"}).run("hello").output == "hello\nhello"


@pytest.mark.parametrize(
    ("marker", "erase"),
    [
        (b" --More-- ", b"\b" * 10 + b" " * 10 + b"\b" * 10),
        (b" --More-- \0", b"\r" + b" " * 10 + b"\r"),
        (b"  ---- More ----", b"\x1b[42D" + b" " * 42 + b"\x1b[42D"),
        (b"---(more 42%)---", b"\r" + b" " * 40 + b"\r"),
        (b"\x1b[7m--More--(42%)\x1b[m", b"\r\x1b[K"),
        (b"--More-- (7% of 1234 bytes)", b"\r" + b" " * 30 + b"\r"),
        (b"<--- More --->", b"\r              \r"),
        (b"-- MORE --, next page: Space, next line: Enter, quit: Control-C", b"\x1b[2K\x1b[1G"),
        (b"More: <space>,  Quit: q or CTRL+Z, One line: <return> ", b"\r\x1b[K"),
        (b"-- [Q quit|D dump|down]", b"\r\x1b[K"),
        (b"Press any key to continue (Q to quit)", b"\r\n"),
        (b"--More-- or (q)uit", b"\r\n"),
        (b"--More-- ", b""),
        (b"--More--", b"\r"),
        (b"-- More  -- ", b"\r            \r"),
        (b"\x1b[7mPress <SPACE> to continue or <Q> to quit:\x1b[m", b"\x1b[60;D\x1b[K"),
        (b":\x1b[K", b"\r\x1b[K"),
    ],
)
def test_pages_are_turned_once_each_and_leave_no_trace(connect, marker, erase):
    line = connect({"go": paged(LINES, marker, erase)})
    assert (*outcome(line.run("go")), line.typed) == ("done", "\n".join(LINES), "go\r   ")


def test_a_pager_that_stays_open_is_left(connect):
    line = connect({"go": does(b"a\r\n\x1b[7m(END)\x1b[m", KEY, b"\r\x1b[K")})
    assert (*outcome(line.run("go")), line.typed) == ("done", "a", "go\rq")


def test_a_command_is_never_typed_into_a_pager(connect):
    line = connect({"go": paged(LINES, b"--More--", b"\r\x1b[K")})
    line.send("go")
    line.idle(1)
    result = line.run("show version")
    assert (result.output, line.typed) == ("v1", "go\r   show version\r")
    assert result.unread.endswith("line 69") and "More" not in result.unread


@pytest.mark.parametrize("after", [b"\r\n%s\r\n", b"%s\r\n", b"\r\n%s", b"\r\n%s\r\nr1#", b"\r\n\r\n%s\r\n\r\n"])
def test_a_log_line_after_the_prompt_is_kept_apart(connect, after):
    line = connect({"go": does(b"a\r\n", then=b"r1#" + after % LOG)})
    first = line.run("go")
    assert line.took < 0.1
    line.idle(1)
    second = line.run("show version")
    assert (outcome(first), outcome(second)) == (("done", "a"), ("done", "v1"))
    assert LOG.decode() in (first.unread or second.unread)


@pytest.mark.parametrize(("shown", "status"), [(b"edge#", "done"), (b"Proceed? [confirm]", "question")])
@pytest.mark.parametrize("after", [b"\r\n%s\r\n", b"%s"])
def test_a_log_line_hides_neither_a_new_prompt_nor_a_question(connect, shown, status, after):
    result = connect({"go": does(b"a\r\n" + shown + after % LOG, 99)}).run("go")
    assert (*outcome(result), result.prompt, result.unread) == (status, "a", shown.decode(), LOG.decode())


def test_any_message_after_the_prompt_is_kept_apart():
    result = SimulatedLine(cli({"go": does(b"a\r\nr1#\r\nBob says hi\r\n", 99)})).run("go")
    assert (*outcome(result), result.unread) == ("done", "a", "Bob says hi")


def test_a_log_line_before_or_within_the_echo_is_kept_apart(connect):
    line = connect(echo=lambda text: f"{text[:4]}\r\n{LOG.decode()}\r\n{text[4:]}")
    result = line.run("show version")
    assert (result.output, result.unread) == ("v1", LOG.decode())


@pytest.mark.parametrize("shape", ["{start}\r\n{log}{end}", "{start}{log}\r\n{end}"])
def test_a_log_line_stuck_to_a_piece_of_the_echo_is_kept_apart(shape):
    def interrupted():
        yield from does(b"r1#", *[KEY] * 2, b"x\r\nr1#", *[KEY] * 13)()
        yield shape.format(start="show v", log=LOG.decode(), end="ersion").encode() + b"\r\nv1\r\nr1#"

    line = SimulatedLine(interrupted())
    line.run("x")
    result = line.run("show version")
    assert (result.output, result.unread) == ("v1", LOG.decode())


@pytest.mark.parametrize("prompt", [b"r1#", b"edge#"], ids=["known", "new"])
@pytest.mark.parametrize("shape", [b"\r\n%s", b"\r\n%s\r\n"])
def test_a_storm_of_log_lines_does_not_hide_the_prompt(connect, prompt, shape):
    line = connect({"go": does(b"a\r\n" + prompt, *[shape % LOG, 0.01] * 900)})
    result = line.run("go", timeout_s=5)
    assert (*outcome(result), result.prompt) == ("done", "a", prompt.decode()) and line.took < 2
    line.idle(1)
    assert set((result.unread or line.run("x", timeout_s=0.1).unread).split("\n")) - {""} == {LOG.decode()}


def test_a_question_that_a_boot_has_left_far_behind_is_not_handed_back(connect):
    line = connect({"go": does(b"Press Enter for failsafe\r\n" + b"[  1.000000] up\r\n" * 30, 5)})
    assert line.run("go").status == "done"


def test_a_stray_log_line_just_above_the_prompt_is_kept_apart(connect):
    line = connect(dict.fromkeys(["go", "show logging"], b"a\r\n" + LOG + b"\r\n"))
    result = line.run("go")
    assert (result.output, result.unread) == ("a", LOG.decode())
    assert line.run("show logging").output == "a\n" + LOG.decode()


def test_the_first_command_waits_for_a_slow_devices_prompt():
    line = SimulatedLine(does(b"Welcome\r\nLoading...", 4, b"\r\nr1#")())
    line.run("show version", cancel_after_s=4)
    assert line.typed == ""
    line.run("show version", cancel_after_s=1)
    assert line.typed == "show version\r"


def test_log_lines_that_were_asked_for_are_output(connect):
    assert connect({"show log": (LOG + b"\r\n") * 3}).run("show log").output == "\n".join([LOG.decode()] * 3)


def test_an_earlier_commands_output_is_not_this_ones(connect):
    line = connect({"slow": does(0.1, b"late\r\n")})
    line.send("slow")
    result = line.run("show version")
    assert (result.output, result.unread) == ("v1", "slow\nlate")


def test_the_banner_is_unread_and_the_newest_of_it_is_kept():
    assert SimulatedLine(cli(VERSION, banner=b"Welcome\r\n\r\n")).run("show version").unread == "Welcome"
    line = SimulatedLine(cli(VERSION, banner=b"old\r\n" * 1000 + b"new\r\n"), ring=2000)
    line.idle(1)
    result = line.run("show version", max_bytes=100)
    assert result.unread.endswith("old\nnew") and result.unread_truncated and result.dropped_bytes == 5008 - 2000


def asks(question, reply="y", echo=lambda text: text):
    def answer():
        yield b"Careful\r\n" + question.encode()
        yield b"cleared\r\n" if (yield from read_line(echo)) == reply else b""

    return answer


@pytest.mark.parametrize(
    "question",
    [
        "Clear? [y/n]: ",
        "Proceed with reload? [confirm]",
        "Destination filename [startup-config]? ",
        "Password: ",
        "Continue? (yes/no) ",
        "Are you sure?",
        "Your choice: ",
        "[sudo] password for pi: ",
        "Reboot ? [yes,no] (no) ",
        "계속하시겠습니까? (예/아니오) ",
    ],
)
def test_a_question_is_handed_back_and_the_next_run_answers_it(connect, question):
    line = connect({"go": asks(question)})
    asked = line.run("go\nshow version")
    assert (*outcome(asked), asked.prompt, asked.failed_line) == ("question", "Careful", question.strip(), 1)
    assert (*outcome(line.run("y")), line.took, line.typed) == ("done", "cleared", 0, "go\ry\r")


def test_a_password_typed_as_an_answer_is_not_remembered(connect):
    line = connect({"su": asks("Password: ", "opensesame", hidden)})
    line.run("su")
    assert outcome(line.run("opensesame")) == ("done", "cleared")
    assert b"opensesame" not in msgspec.msgpack.encode(line.dialogue)


def test_answers_are_given_at_once_and_once_each(connect):
    def twice():
        yield from asks("Sure? [y/n] ")()
        yield from asks("Sure? [y/n] ", "yes")()
        yield from asks("Sure? [y/n] ")()

    line = connect({"go": twice})
    answers = [{"expect": "never", "key": "esc"}, {"expect": "Sure", "send": "y"}, {"expect": "Sure", "send": "yes"}]
    result = line.run("go", answers=answers)
    assert (result.status, result.answered, line.typed) == ("question", [1, 2], "go\ry\ryes\r")
    assert result.output.count("cleared") == 2


def test_an_answered_question_is_not_handed_back_while_the_device_thinks(connect):
    line = connect({"go": does(b"Sure? [y/n] ", KEY, 5, b"\r\nok\r\n")})
    assert line.run("go", answers=[{"expect": "Sure", "key": "space"}]).status == "done"


def test_no_answer_is_typed_at_the_prompt():
    line = SimulatedLine(cli({"go": does(b"no need to confirm\r\nr1#", 99)}))
    assert (line.run("go", answers=[{"expect": "confirm", "send": "y"}]).answered, line.typed) == (None, "go\r")


def test_an_answer_repeats_until_the_prompt_comes(connect):
    line = connect({"reboot": does(b"Booting\r\n", KEY, KEY, KEY, b"\r\n", then=b"=> ")})
    result = line.run("reboot", answers=[{"expect": "Booting", "key": "esc", "repeat_s": 0.1}], platform="u-boot")
    assert (result.status, result.prompt, line.typed) == ("done", "=>", "reboot\r\x1b\x1b\x1b")


def test_until_takes_the_place_of_the_prompt_and_ignores_the_echo(connect):
    line = connect({"start ready": does(b"r1#", 3, b"\r\nis ready", 99)})
    result = line.run("start ready", until="ready")
    assert (*outcome(result), result.match) == ("done", "r1#\nis ready", "is ready") and 3 <= line.took < 3.1


def test_until_gives_way_to_a_complaint_or_a_plain_question(connect):
    line = connect({"reload": asks("Proceed? [confirm]")})
    assert [line.run(command, until="login:").status for command in ("bogus", "reload")] == ["error", "question"]


@pytest.mark.parametrize("argument", ["until", "prompt"])
def test_a_bad_pattern_is_refused_before_anything_is_typed(connect, argument):
    line = connect()
    with pytest.raises(ToolError, match=f"{argument} is not a valid"):
        line.run("show version", **{argument: "("})
    assert line.typed == "" and line.run("show version").output == "v1"


def test_a_runaway_pattern_is_stopped():
    with pytest.raises(ToolError, match="nested repeats"):
        SimulatedLine(cli({"go": b"a" * 60 + b"!\r\n"})).run("go", until="(a+)+$")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"command": "ok\n한"}, "ascii lacks"),
        ({"command": "ok\n" + "x" * 20_000}, "20000 bytes"),
        ({"command": "ok\n" * (MAX_COMMAND_LINES + 1)}, "several runs"),
        ({"command": "ok\nreload ?", "login": True}, "without login"),
        ({"command": "ok", "platform": "cisco-ios"}, 'did you mean "cisco_ios"'),
    ],
)
def test_what_cannot_be_done_whole_is_not_begun(arguments, message):
    line = SimulatedLine(cli(), encoding="ascii")
    with pytest.raises(ToolError, match=message):
        line.run(**arguments)
    assert line.typed == ""


def test_several_lines_stop_at_the_first_complaint(connect):
    line = connect()
    result = line.run("show version\r\n\nbogus\nreload")
    assert (*outcome(result), result.failed_line) == ("error", "v1\n% Unknown command", 3)
    assert (result.device_error, line.typed) == ("% Unknown command", "show version\r\rbogus\r")


def test_a_complaint_in_the_middle_of_a_listing_is_not_one(connect):
    assert connect({"go": b"a\r\n" * 9 + b"% Invalid input\r\n" + b"b\r\n" * 9}).run("go").status == "done"


def test_the_longest_command_fits_in_the_state_record():
    line = SimulatedLine(cli({"x": b"y" * 5000 + b"\r\n"}))
    assert line.run("x\n" * MAX_COMMAND_LINES).status == "done"
    assert len(msgspec.msgpack.encode(line.dialogue)) < 16 << 10


def test_a_slow_command_is_waited_for_again_with_nothing_repeated(connect):
    line = connect({"ping": does(b"one\r\ntw", 3, b"o\r\n", KEY, b"^C\r\n")})
    assert outcome(line.run("ping", timeout_s=2)) == ("running", "one\ntw")
    assert outcome(line.run(timeout_s=2)) == ("running", "o")
    assert (*outcome(line.run(key="Ctrl+C")), line.typed) == ("done", "", "ping\r\x03")


@pytest.mark.parametrize("idle_s", [0, 9])
def test_a_run_with_no_command_picks_up_a_cancelled_one(connect, idle_s):
    line = connect({"go": does(b"one\r\n", 3, b"two\r\n")})
    line.run("go", cancel_after_s=1)
    line.idle(idle_s)
    assert (*outcome(line.run()), line.typed) == ("done", "one\ntwo", "go\r")


def test_a_run_with_no_command_collects_what_was_sent(connect):
    line = connect()
    line.send("show version")
    assert outcome(line.run()) == ("done", "v1")
    assert (*outcome(line.run("")), line.typed) == ("done", "", "show version\r")


def test_a_drop_gives_the_output_so_far_and_then_an_error(connect):
    line = connect({"exit": does(b"bye", HANG_UP)})
    result = line.run("exit\nshow version")
    assert (*outcome(result), result.failed_line, result.close_reason) == ("closed", "bye", 1, "closed by the device")
    assert outcome(line.run()) == ("closed", "")
    with pytest.raises(ToolError, match="nothing was typed"):
        line.run("show version")


@pytest.mark.parametrize(("shown", "typed"), [(b"", WAKE), (b"\r\nPress RETURN to get started!\r\n\r\n" + LOG, "\r")])
def test_a_sleeping_console_is_woken(shown, typed):
    def console():
        yield shown
        yield from read_line()
        yield from cli(VERSION)

    line = SimulatedLine(console())
    assert (line.run("show version").output, line.typed) == ("v1", typed + "show version\r")


@pytest.mark.parametrize("shown", [b"Erase flash? [confirm]", b"booting\r\n"])
def test_enter_is_not_pressed_unasked_once_something_shows(shown):
    line = SimulatedLine(does(shown)())
    line.run("x", timeout_s=9)
    assert line.typed == "x\r"


def test_output_may_be_longer_than_the_ring():
    table = "\n".join(f"route {n}" for n in range(20_000))
    line = SimulatedLine(cli({"go": table.replace("\n", "\r\n").encode() + b"\r\n"}), ring=4096)
    whole, cut = line.run("go", max_bytes=len(table)), line.run("go", max_bytes=1000)
    assert (whole.output, whole.truncated, whole.dropped_bytes) == (table, False, None)
    assert (cut.output, cut.truncated, cut.dropped_bytes) == (
        table[:1000].rstrip(),
        True,
        cut.end - cut.start - 4096 - 1000,
    )


def test_output_is_cut_between_characters(connect):
    assert connect({"go": "가나다\r\n".encode()}).run("go", max_bytes=8).output == "가나"


@pytest.mark.parametrize("piece", [b"route 1 via r1\r\n", b"x", b"\r42% done"])
def test_memory_is_bounded_past_max_bytes(piece):
    line = SimulatedLine(cli({"go": piece * (2_000_000 // len(piece)) + b"\r\n"}), ring=1 << 14)
    tracemalloc.start()
    status = line.run("go", max_bytes=1000).status
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert status == "done" and peak < 1_000_000


def test_the_sessions_encoding_is_used(connect):
    assert connect({"go": "한글\r\n".encode("euc-kr")}, encoding="euc-kr").run("go").output == "한글"
