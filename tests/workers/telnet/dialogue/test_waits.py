"""What ends a wait, besides the prompt."""

import pytest

from keepline.protocol.errors import ToolError
from support.simulated_line import (
    GO_AHEAD,
    KEY,
    SUPPRESSED_GO_AHEAD,
    SimulatedLine,
    cli,
    does,
    guarded,
    hidden,
    paged,
    read_line,
)

LINES = [f"line {n}" for n in range(70)]
LOG = b"*Mar  1 00:01:02: %LINK-3-UPDOWN: Interface Gi1, changed state to up"
OPS = {"username": "ops", "password": "hunter2222"}
GMCP = 201


def session(answers, **options):
    line = SimulatedLine(cli({"ok": b"", **answers}), **options)
    line.run("ok")
    line.typed = ""
    return line


@pytest.mark.parametrize("cut", [700, 9999])
def test_until_gives_its_whole_line_however_much_came_before(cut):
    line = session({"go": does(b"well\r\n" * 8000 + b"Kernel panic", 0.01, b" - not syncing\r\n", 99)}, cuts=[cut])
    assert line.run("go", until="panic", max_bytes=100).match == "Kernel panic - not syncing"


def test_until_catches_a_progress_bar_that_never_rests():
    line = session({"go": does(*(step for n in range(999) for step in (b"\r%d%%" % n, 0.01)))})
    assert line.run("go", until="^50%").match == "50%" and line.took < 1


def test_until_does_not_match_what_was_read_before():
    line = session({"go": does(b"ready\r\n", 2, b"ready again\r\n", 99)})
    assert [line.run(command, until="ready").match for command in ("go", None)] == ["ready", "ready again"]


def test_the_next_line_goes_where_until_has_stopped():
    line = session({"go": does(b"Pick one", KEY, KEY, b"\r\n")})
    assert line.run("go", until="Pick one").prompt == "Pick one"
    assert (line.run("1").status, line.took) == ("done", 0)


def service(greeting=b"", password=None):
    yield greeting
    while password:
        yield b"ENTER PASSWORD:"
        if (yield from read_line(hidden)) == password:
            yield b"SUCCESS: welcome\r\n"
            break
        yield b"ERROR: no\r\n"
        yield 99
    while True:
        command = yield from read_line(hidden)
        yield from does(*{"slow": [3], "hang": [999]}.get(command, ()))()
        yield b"ERROR: unknown command\r\n" if command == "bogus" else b"%s!\r\nEND\r\n" % command.encode()


UNTIL = "^(END|SUCCESS:.*|ERROR.*)$"


@pytest.mark.parametrize("cut", [1, 999])
@pytest.mark.parametrize("greeting", [b"", b"hello\r\nEND\r\n"])
@pytest.mark.parametrize("logs_in", [False, True])
def test_a_sessions_until_ends_every_answer_and_the_line_is_never_woken(greeting, logs_in, cut):
    line = SimulatedLine(service(greeting), until=UNTIL, cuts=[cut])
    if logs_in:
        line.await_greeting()
        line.log_in()
    result = line.run("a\nb\nbogus\nc")
    assert (result.status, result.failed_line, line.typed) == ("error", 3, "a\rb\rbogus\r")
    assert result.output == "a!\nEND\nb!\nEND\nERROR: unknown command"


def test_a_service_with_no_prompt_logs_in_or_says_that_it_was_refused():
    line = SimulatedLine(service(password="sesame"), until=UNTIL, password="sesame")
    assert "SUCCESS" in line.log_in().output and line.run("a").match == "END" and line.took < 0.2
    with pytest.raises(ToolError) as caught:
        SimulatedLine(service(password="sesame"), until=UNTIL, password="wrong").log_in()
    assert caught.value.details == {"rejected": True}


def test_a_service_with_no_prompt_is_busy_until_its_answer_has_ended():
    line = SimulatedLine(service(), until=UNTIL)
    assert line.run("slow", timeout_s=2).status == "running"
    result = line.run("a")
    assert (result.output, result.unread.split()) == ("a!\nEND", ["slow!", "END"])


def game(greeting=(0.3, b"Welcome.\r\n"), prompt=()):
    yield from does(*greeting)()
    while True:
        yield from does(*prompt)()
        said = ""
        while (key := (yield KEY)) != "\r":
            said += key
        yield from does(
            *{"connect": [3, b"You enter.\r\n"], "wait": []}.get(said, [b"A cave.\r\n", 0.2, b"Dark.\r\n"])
        )()


@pytest.mark.parametrize("settings", [{"quiet_s": 0.5}, {"platform": "mud"}, {"offers": [GMCP]}])
def test_silence_ends_an_answer_and_counts_from_its_first_byte(settings):
    line = SimulatedLine(game(), **settings)
    result = line.run("connect\nlook")
    assert (result.status, result.output, result.unread) == ("done", "You enter.\nA cave.\nDark.", "Welcome.")
    assert (line.run("look").output, round(line.took, 2)) == ("A cave.\nDark.", 0.7)
    assert (line.run("wait").status, round(line.took), line.typed[0]) == ("done", 5, "c")


def test_one_run_may_ask_for_silence_and_until_overrules_the_sessions():
    line = SimulatedLine(game())
    assert line.run("look", quiet_s=0.1).output == "A cave."
    assert SimulatedLine(game(), quiet_s=0.1).run("look", until="Dark").match == "Dark."


def test_a_game_with_no_questions_needs_no_login_and_one_with_questions_gets_it():
    assert SimulatedLine(game(), offers=[GMCP]).log_in().output == "Welcome."
    line = SimulatedLine(guarded(game()), offers=[GMCP], **OPS)
    assert (line.log_in().platform, line.typed) == ("mud", "ops\rhunter2222\r")


def test_a_game_that_marks_its_prompts_is_waited_for_by_them():
    line = SimulatedLine(game(prompt=(b"10hp ", GO_AHEAD)), offers=[GMCP])
    assert line.run("look", parse=True).platform == "generic" and round(line.took, 2) == 0.5


def test_a_suppressed_go_ahead_is_no_mark():
    line = session({"go": does(b"Copying ... ", SUPPRESSED_GO_AHEAD, 1, b"done\r\n")})
    assert line.run("go").output == "Copying ... done"


def test_a_peer_that_marks_its_prompts_all_the_same_is_believed():
    line = SimulatedLine(does(b"> ", SUPPRESSED_GO_AHEAD, KEY, KEY, b"x\r\nhi\r\n9 hp, tired ", SUPPRESSED_GO_AHEAD)())
    assert line.run("x").prompt == "9 hp, tired"


@pytest.mark.parametrize("restarts", [(), range(1, 99, 3)])
@pytest.mark.parametrize("erase", [b"\r\x1b[K", b"\r\n"])
@pytest.mark.parametrize(
    "marker",
    [
        "[more 37%] (q,g,space,enter)",
        "==More==",
        "<<< more >>>",
        "Press <SPACE> for next page, 'q' to quit",
        "Hit spacebar to continue",
        "-- 42% --",
        "Press any key to continue or q to quit",
        "계속(Space), 중지(q)",
    ],
)
def test_a_pager_is_known_by_its_shape(marker, erase, restarts):
    line = session({"go": paged(LINES, marker.encode(), erase)}, restarts=restarts)
    assert (line.run("go").output, line.typed) == ("\n".join(LINES), "go\r   ")
    assert restarts or line.took == pytest.approx(0.4)


@pytest.mark.parametrize(
    "text",
    [
        "Add more users? [y/n] ",
        "Copying: 37%",
        "3 more to go",
        "Press space to erase flash, q to quit",
        "retrying 2 more times (press q to quit)",
        "Need more space",
        "Not enough space to continue",
        "Show more (y/n)",
    ],
)
def test_other_text_at_which_a_device_waits_gets_no_key(text):
    line = session({"go": does(text.encode(), 99)})
    line.run("go", timeout_s=5)
    assert line.typed == "go\r"


def test_a_page_may_end_in_the_middle_of_a_wrapped_line():
    line = session({"go": does(b"x" * 80 + b" --More-- ", KEY, b"\r          \ryz\r\n")}, columns=40)
    assert line.run("go").output == "x" * 80 + "yz"


@pytest.mark.parametrize("before", [b"", b"\r\n"])
def test_a_log_line_does_not_hide_a_pager(before):
    line = session({"go": paged(LINES, b" --More-- " + before + LOG + b"\r\n", b"")})
    assert [row for row in line.run("go").output.split("\n") if row != LOG.decode()] == LINES


@pytest.mark.parametrize(
    "prompt", ["* Slot-2 Stack HALL.8 # ", "!core 1 (config)# ", "번호/명령(H,GO,X) >> ", "선택 > "]
)
def test_a_login_ends_at_a_prompt_with_spaces(prompt):
    assert SimulatedLine(guarded(cli(prompt=prompt.encode())), **OPS).log_in().prompt == prompt.strip()


@pytest.mark.parametrize(
    "asks",
    [
        ("이용자 ID : ", "비밀번호 : "),
        ("아이디를 입력하세요 (손님은 guest): ", "비밀 번호를 입력하세요: "),
        ("이용자번호 >> ", "암호 >> "),
        ("당신의 이름은 무엇입니까? ", "암호를 넣어 주십시오. "),
        ("ID: ", "Password: "),
    ],
)
def test_the_questions_of_korean_boards_are_answered(asks):
    board = does("[엔터]를 누르세요".encode(), KEY, "\r\n선택 >> ".encode())()
    line = SimulatedLine(guarded(board, asks=[each.encode() for each in asks]), **OPS)
    assert (line.log_in().prompt, line.typed) == ("선택 >>", "ops\rhunter2222\r\r")


def test_a_login_question_that_messages_ran_over_is_brought_back():
    device = does(b"box login: radio is up\r\nclock set\r\n", KEY, b"\r\n")

    def console():
        yield from device()
        yield from guarded(cli())

    line = SimulatedLine(console(), **OPS)
    assert (line.log_in().prompt, line.typed) == ("r1#", "\rops\rhunter2222\r")


def test_enable_needs_no_password():
    line = SimulatedLine(cli({"enable": does(then=b"r1#")}, b"r1>"), enable=True)
    assert (line.log_in().prompt, line.typed) == ("r1#", "enable\r")


@pytest.mark.parametrize(
    ("answer", "words"), [(does(b"Password: ", 99), "Connect with enable_password"), (b"", 'refused "enable"')]
)
def test_an_enable_that_does_not_work_without_a_password_says_so(answer, words):
    with pytest.raises(ToolError, match=words):
        SimulatedLine(cli({"enable": answer}, b"r1>"), enable=True).log_in()


def test_an_enable_may_leave_the_prompt_as_it_is():
    assert SimulatedLine(cli({"super": b""}, b"<HW>"), enable=True, platform="huawei_vrp").log_in().prompt == "<HW>"


def test_a_long_line_that_speaks_of_more_is_no_pager():
    line = session({"go": does(b"word " * 200 + b"-- press any key for more --", 9, b"\r\n")})
    assert (line.run("go").status, line.typed.strip()) == ("done", "go")
