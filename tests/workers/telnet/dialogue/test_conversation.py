"""A device's output gives the same result however it is cut into packets, and whenever the worker is replaced."""

from hypothesis import given, settings
from hypothesis import strategies as st

from support.simulated_line import KEY, SimulatedLine, cli, does, guarded, hidden, paged, read_line

WORDS = ["a", " ", "é한", "r1", "#", ">", "$ ", "?", ":", "\t", "\x1b[1m", "\x1b]0;t\x07", "xy\b\b", "\r", "\0", "go"]
texts = st.lists(st.sampled_from(WORDS), max_size=6).map(lambda words: "." + "".join(words) + "\r.")
outputs = st.lists(texts | st.just(""), max_size=12)
cuts = st.lists(st.integers(1, 40), min_size=1, max_size=6)
restarts = st.sets(st.integers(1, 250), max_size=30) | st.just(range(1, 400))
pagers = st.sampled_from([(b" --More-- ", b"\b" * 10 + b" " * 10 + b"\b" * 10), (b"--More--", b"\r\n")])


def router(lines, pager, echo):
    def enable():
        yield b"Password: "
        return b"r1#" if (yield from read_line(hidden)) == "secret" else None

    def copy():
        for question in (b"Destination filename [a]? ", b"Overwrite? [confirm]"):
            yield question
            yield from read_line()
        yield b"[OK]\r\n"

    answers = {
        "enable": enable,
        "terminal length 0": b"",
        "go": paged(lines, *pager, height=3),
        "conf": does(then=b"r1(config)#"),
        "rename": does(b"no newline\r\n", then=b"edge(config)#"),
        "copy": copy,
        "ask": does(b"Sure? [y/n] ", KEY, KEY, b"y\r\nfine"),
    }
    yield KEY
    yield from guarded(cli(answers, b"r1>", b"Welcome\r\n", echo), banner=b"Keep out #\r\n")


def whole_session(device, **options):
    line = SimulatedLine(device, username="ops", password="hunter2222", enable="secret", platform="frr", **options)
    answers = [{"expect": "filename", "key": "enter"}, {"expect": r"\[confirm\]", "send": "y"}]
    results = [
        line.log_in(),
        line.run("go"),
        line.run("conf\ngo\ncopy\nrename\ngo\nbogus\ngo", answers=answers),
        line.run("ask"),
        line.run("y"),
        line.run("go", max_bytes=20),
    ]
    return results, line.typed


@settings(derandomize=True, max_examples=60, deadline=None)
@given(outputs, pagers, st.sampled_from([str, hidden]), cuts, restarts)
def test_neither_packets_nor_restarts_change_what_is_typed_or_returned(lines, pager, echo, cuts, restarts):
    expected = whole_session(router(lines, pager, echo))
    assert [result.status for result in expected[0][1:]] == ["done", "error", "question", "done", "done"]
    assert whole_session(router(lines, pager, echo), cuts=cuts, restarts=restarts) == expected


@settings(derandomize=True, max_examples=60, deadline=None)
@given(restarts)
def test_nothing_is_typed_twice_even_when_the_ring_has_moved_on(restarts):
    device = (["." * 30] * 12, (b"--More--", b"\r\x1b[K"), str)
    results, typed = whole_session(router(*device), restarts=restarts, ring=128)
    expected, expected_typed = whole_session(router(*device))
    assert typed == expected_typed
    for result, whole in zip(results[1:], expected[1:], strict=True):
        assert result.status == whole.status and (result.output == whole.output or result.dropped_bytes)
