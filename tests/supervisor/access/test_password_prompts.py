import pytest
from hypothesis import given
from hypothesis import strategies as st

from keepline.protocol.platforms import builtin_platforms
from keepline.supervisor.access.password_prompts import asks_for_password

LOG = "%LINK-3-UPDOWN: Interface Gi1, changed state to up"
CLEAR = "\x1b[H\x1b[2J"
FORM = f"{CLEAR}\x1b[5;10HUser name: [________]\x1b[6;10HPassword   [________]\x1b[8;10H<OK>  <Cancel>"
STACKED = f"{CLEAR}\x1b[5;10HUser\x1b[6;10H______\x1b[8;10HPassword\x1b[9;10H______\x1b[24;1HF1 Help"

ASKING = [
    "Password:",
    "Password",
    "Enter password ",
    "password> ",
    "[sudo] password for pi: ",
    "Enter new secret: ",
    "비밀번호: ",
    "\x1b[1mPassword:\x1b[0m ",
    "\x1b[1mP\x1b[0massword: \x1b[K\0",
    "\x1b]0;title\x07Password: \x1b[6n",
    "\x1b[0;1;39m🔐 Password: \x1b[0;38;5;245m(press TAB for no echo) \x1b[0m",
    "Password: (press TAB for no echo) " + "\b \b" * 24 + "••",
    "Password: " + "\x1b[1m*\x1b[m" * 100,
    "Password:\r\n",
    f"Password: \r\n{LOG}\r\n\0",
    f"Password: \r\n{LOG}\r\n***",
    "Password: " + f"\r\n*Mar  1 00:00:01.001: {LOG}" * 50,
    f"Password: {LOG}\r\n",
    "Password: [   12.345678] usb 1-1: new device\r\n[   12.400000] usb 1-1: ready\r\n",
    "[   12.345678] eth0: up Password: ",
    "Password: \x1b7\x1b[24;1Hline 1 >\x1b8",
    "\x1b[24;1HPassword: \x1b[?25h\x1b[24;11H",
    f"{FORM}\x1b[6;22H",
    f"{FORM}\x1b[5;22Hops\x1b[B\x1b[3D**",
    f"{STACKED}\x1b[9;10H",
    f"{CLEAR}\x1b[3;1HPassword:\x1b[24;1HEsc quits\x1b[4;1H",
    f"{CLEAR}\x1b[2;1H│ Type the password of │\r\n│ the admin account.   │\r\n│ ______ │\r\n└─┘\x1b[4;3H",
]
OTHERS = [
    "",
    "r1#",
    "Username: ",
    "password changed",
    "password changed\r\n",
    "r1#show password",
    "r1#show password:\r\n",
    "lab-secret>",
    "root@passwd:~/secret# ",
    "Erase the password file? [confirm]",
    "Reset password: [y/N] ",
    "Password: \r\nr1#",
    f"Password: \r\nr1#\r\n{LOG}\r\n",
    "Password: \r\nWelcome.\r\n",
    "Password: \r\n2026-01-31 10:00:00 root# ",
    "Password: none\r\n",
    "Password: \r\x1b[Kready ",
    "r1#\r\n%AAA-3-FAIL: wrong password for user:\r\n",
    f"Password: {CLEAR}",
    "\x1b[23;1HPassword:\x1b[24;1Hsw1# \x1b[24;6H",
    "\x1b[24;1Hsw1# show password\x1b[24;19H",
    f"{FORM}\x1b[5;22H",
    f"{FORM}\x1b[8;11H",
    f"{STACKED}\x1b[6;10H",
    f"{CLEAR}\x1b[3;1H1. Change password\x1b[5;1HChoice: \x1b[24;1HEsc quits\x1b[5;9H",
    f"{CLEAR}\x1b[3;1H1. Change password\x1b[4;1H2. Reboot\x1b[4;1H",
]


def asks(text, echo="", encoding="utf-8"):
    data = text.encode(encoding)
    return asks_for_password(lambda count: data[-count:], encoding, builtin_platforms()["generic"].logs, echo)


@pytest.mark.parametrize("earlier", ["", "r1#show version\r\nv1\r\n" * 2000], ids=["first", "later"])
def test_a_password_prompt_is_told_from_what_only_mentions_a_password(earlier):
    assert [text for text in ASKING if not asks(earlier + text)] == []
    assert [text for text in OTHERS if asks(earlier + text)] == []


@pytest.mark.parametrize("prompt", ["r1#", "\x1b[32mpi@box\x1b[m:~$ \x1b[6n", "[~HUAWEI]", "=> ", "Choice: "])
def test_a_command_prompt_ends_any_question(prompt):
    assert [text for text in ASKING if asks(f"{text}\r\n{prompt}")] == []


def test_the_sessions_encoding_is_used():
    assert asks("암호: ", encoding="cp949")


def test_the_echo_of_an_unfinished_command_is_no_question():
    assert not asks("$ echo password: ", echo="echo password: ")


def test_a_password_that_is_echoed_in_clear_stays_one_while_its_prompt_is_there():
    assert asks("Password: hun#", echo=None)
    assert not asks("Password: hun\r\nTimed out\r\nr1#", echo=None)


def test_an_ordinary_prompt_is_judged_from_its_own_line():
    counts = []
    assert not asks_for_password(lambda count: counts.append(count) or b"Password:\r\nboard# \x1b[6n", "utf-8", ())
    assert max(counts) < 1000


@given(st.lists(st.sampled_from([*"\x1b[;?\r\n\b\t\x0e\0 *", *"HABCDGKJXbdsu78(0", "99999", "Password:", "²"])))
def test_no_noise_hides_a_prompt_on_a_cleared_screen(noise):
    asks("".join(noise))
    assert asks(f"{''.join(noise)}{CLEAR}Password: ")
