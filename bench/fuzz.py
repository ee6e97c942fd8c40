"""Fuzzes what reads untrusted bytes: `python -m bench.fuzz TARGET [--seconds N]`.

Each target is compared with a plain model that sees the whole input at once, while the real thing gets it in pieces.
With `atheris` installed the search is guided by coverage; without, inputs are strung together at random.
"""

import argparse
import importlib.util
import itertools
import json
import random
import re
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import msgspec

from keepline.protocol.frames import MAX_FRAME_BYTES, FrameError, FrameReader
from keepline.protocol.session import Settings
from keepline.supervisor.frontend import jsonrpc
from keepline.workers.telnet.masking import Masker, MaskState
from keepline.workers.telnet.options import Negotiation
from keepline.workers.telnet.queries import TerminalQueries
from keepline.workers.telnet.wire import Command, Parser

T = TypeVar("T")

_SETTINGS = Settings(columns=80, rows=24)
_SECRETS = ("abcdabcd", "xabcdabcdyz")
_LINE_BYTES, _DEPTH = 600, 4
_TELNET_TOKEN = re.compile(
    rb"([^\xff]+)|\xff(\xff)|\xff([\xfb-\xfe])(.)|\xff\xfa((?:[^\xff]|\xff\xff)*+)(\xff\xf0)?|\xff([^\xfb-\xfe])|\xff.?",
    re.DOTALL,
)
_QUERY = re.compile(rb"\x1b(?:Z|\[(?:5n|6n|c|0c|>c|>0c|18t))")


def pieces_of(case: bytes) -> list[bytes]:
    """A case's first two bytes say how to cut the rest."""
    sizes, rest, pieces = itertools.cycle(1 + byte % 32 for byte in case[:2]), case[2:], []
    while rest:
        pieces.append(rest[: (size := next(sizes))])
        rest = rest[size:]
    return pieces


def reborn(state: T) -> T:
    """As a successor finds it in the shared memory."""
    return msgspec.msgpack.decode(msgspec.msgpack.encode(state), type=type(state))


def model_events(wire: bytes) -> Iterator[int | Command]:
    """Data bytes and commands, by RFC 854's grammar. It has no cap on a subnegotiation."""
    for text, doubled, verb, option, payload, is_ended, command in _TELNET_TOKEN.findall(wire):
        yield from text + doubled
        if verb or command:
            yield Command((verb or command)[0], option)
        elif is_ended:
            yield Command(0xFA, payload.replace(b"\xff\xff", b"\xff")[:64])


def model_masked(text: bytes, secrets: Sequence[bytes]) -> bytes:
    starts = [(at, secret) for secret in secrets for at in range(len(text)) if text.startswith(secret, at)]
    hidden = {at + offset for at, secret in starts for offset in range(len(secret))}
    return bytes(ord("*") if at in hidden else byte for at, byte in enumerate(text))


def telnet(case: bytes) -> None:
    parser, negotiation, queries, mask = Parser(), Negotiation(), TerminalQueries(), MaskState()
    events: list[int | Command] = []
    data = answers = reports = shown = b""
    for piece in pieces_of(case):
        for event in parser.feed(piece):
            events += event if isinstance(event, bytes) else [event]
        received = negotiation.receive(piece, _SETTINGS)
        data, answers = data + received.data, answers + received.answers
        reports += queries.answer(received.data, _SETTINGS)
        shown += Masker(_SECRETS, "ascii", mask).feed(received.data)
        parser, negotiation, queries, mask = map(reborn, (parser, negotiation, queries, mask))
    shown += Masker(_SECRETS, "ascii", mask).release()
    assert events == list(model_events(case[2:]))
    whole = Negotiation().receive(case[2:], _SETTINGS)
    assert (data, answers) == (whole.data, whole.answers)
    assert data.replace(b"\0", b"") == bytes(event for event in events if isinstance(event, int) and event)
    said = list(model_events(answers))
    assert all(isinstance(answer, Command) for answer in said)
    for request, replies in ((0xFB, (0xFD,)), (0xFD, (0xFB,))):  # nothing is agreed to that was not asked for
        asked = {event.payload for event in events if isinstance(event, Command) and event.verb == request}
        assert all(answer.payload in asked for answer in said if answer.verb in replies)
    assert reports.count(b"\x1b") == len(_QUERY.findall(data))
    for row, column in re.findall(rb"\[(-?\d+);(-?\d+)R", reports):
        assert 1 <= int(row) <= _SETTINGS.rows and 1 <= int(column) <= _SETTINGS.columns
    assert shown == model_masked(data, [secret.encode() for secret in _SECRETS])


def frames(case: bytes) -> None:
    rest, expected = case[2:], []
    while 4 + (length := int.from_bytes(rest[:4])) <= len(rest):
        expected.append(rest[4 : 4 + length])
        rest = rest[4 + length :]
    is_refused = len(rest) >= 4 and length > MAX_FRAME_BYTES
    reader, bodies = FrameReader(), []
    try:
        for piece in pieces_of(case):
            bodies += reader.feed(piece)
    except FrameError:
        assert is_refused and bodies == expected[: len(bodies)]
    else:
        assert not is_refused and bodies == expected


def messages(case: bytes) -> None:
    reader = jsonrpc.LineReader(_LINE_BYTES)
    lines = [line for piece in pieces_of(case) for line in reader.feed(piece)] + reader.feed(b"\n")
    expected = [line for line in case[2:].split(b"\n") if line.strip() or len(line) > _LINE_BYTES]
    for line, whole in zip(lines, expected, strict=True):
        assert line == (whole if len(whole) <= _LINE_BYTES else (whole[:256], whole[-256:]))
        members = _model_json(whole)
        try:
            value = jsonrpc.parse(line, _LINE_BYTES, _DEPTH)
            assert members is not ValueError and value == json.loads(whole) and _depth(value) <= _DEPTH
            message = jsonrpc.check(value)
        except jsonrpc.Malformed as refusal:
            reply = json.loads(msgspec.json.encode(refusal.reply))
            if isinstance(members, tuple) and reply["id"] is not None:
                assert ("id", reply["id"]) in members  # else some other call would be failed
            if reply["error"]["code"] == jsonrpc.PARSE_ERROR:  # Python's parser alone takes these
                assert members is ValueError or re.search(rb"(?i)\\ud[89a-f]|NaN|Infinity|\d[e.]|\d{19}", whole)
        else:
            assert message["jsonrpc"] == "2.0" and type(message.get("method", "")) is str
            assert "method" not in message or type(message.get("id", 0)) in (int, str)


def _model_json(line: bytes) -> Any:
    """An object is a tuple of its members, repeated ones too."""
    try:
        return json.loads(line.decode("utf-8-sig"), object_pairs_hook=tuple)
    except (ValueError, RecursionError):
        return ValueError


def _depth(value: Any) -> int:
    if not isinstance(value, dict | list):
        return 0
    return 1 + max(map(_depth, value.values() if isinstance(value, dict) else value), default=0)


class Target(NamedTuple):
    check: Callable[[bytes], None]
    words: list[bytes]


TARGETS = {
    "telnet": Target(
        telnet,
        [
            *(bytes([0xFF, verb]) for verb in (0xEF, 0xF0, 0xF1, 0xF9, 0xFA, 0xFF)),
            *(bytes([0xFF, verb, option]) for verb in range(0xFB, 0xFF) for option in (0, 1, 24, 31, 99)),
            *b"\xff\xfa\x18\x01\xff\xf0 \r \0 \n \b \x1b \x1b[ \x1b[6n \x1bZ 999 ; H A D 7 8 abcd abcdabcd x yz".split(
                b" "
            ),
        ],
    ),
    "frames": Target(frames, [b"\0", b"\0\0\0\0", b"\0\0\0\x02{}", b"\0\0\0\x09", b"\x40\0\0\0", b"\x40\0\0\x01"]),
    "messages": Target(
        messages,
        [
            *(b'{"jsonrpc":"2.0","id":1,"method":"m","params":{"a":[%s]}}\n' % a for a in (b"1", b"[[[]]]", b"NaN")),
            b'{"params":"%s","id":"q"}\n' % (b"x" * _LINE_BYTES),
            *rb'{ } [ ] , : " \" "id": "id":7 "result":{} "method":"m" "jsonrpc":"2.0" \ud800 1e999 null'.split(),
            *(b"\n", b"\r", b"\xff", b"\xef\xbb\xbf", b"[[[[[]]]]]"),
        ],
    ),
}


def random_cases(name: str, seed: int) -> Iterator[bytes]:
    chance, words = random.Random(seed), TARGETS[name].words
    while True:
        parts = (chance.choice(words) if chance.random() < 0.9 else chance.randbytes(1) for _ in range(40))
        yield chance.randbytes(2) + b"".join(itertools.islice(parts, chance.randint(1, 40)))


def _fuzz_blindly(name: str, seconds: int, seed: int) -> None:
    deadline = time.monotonic() + seconds
    for count, case in enumerate(random_cases(name, seed)):
        if time.monotonic() > deadline:
            print(f"Done {count} runs in {seconds} seconds, without coverage")
            return
        try:
            TARGETS[name].check(case)
        except Exception as error:
            error.add_note(f"the case: {case!r}")
            raise


def _fuzz_by_coverage(name: str, seconds: int, seed: int) -> None:
    import atheris

    for module in [module for title, module in sys.modules.items() if title.startswith("keepline.")]:
        owners = [module, *(value for value in vars(module).values() if isinstance(value, type))]
        for function in (value for owner in owners for value in vars(owner).values() if hasattr(value, "__code__")):
            if function.__module__ == module.__name__ and function.__code__.co_filename == module.__file__:
                atheris.instrument_func(function)
    folder = Path(tempfile.mkdtemp(prefix="keepline-fuzz-"))  # it stays, with any case that failed
    (corpus := folder / "corpus").mkdir()
    for number, case in enumerate(itertools.islice(random_cases(name, seed), 200)):
        (corpus / str(number)).write_bytes(case)
    words = ("".join(f"\\x{byte:02x}" for byte in word[:60]) for word in TARGETS[name].words)
    (folder / "words").write_text("".join(f'"{word}"\n' for word in words))
    options = [f"-max_total_time={seconds}", f"-seed={seed}", f"-dict={folder}/words", f"-artifact_prefix={folder}/"]
    atheris.Setup([sys.argv[0], str(corpus), "-max_len=1500", *options], TARGETS[name].check)
    atheris.Fuzz()


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench.fuzz", description="Fuzz what reads untrusted bytes.")
    parser.add_argument("target", choices=TARGETS)
    parser.add_argument("--seconds", type=int, default=180)
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    fuzz = _fuzz_by_coverage if importlib.util.find_spec("atheris") else _fuzz_blindly
    fuzz(arguments.target, arguments.seconds, arguments.seed)


if __name__ == "__main__":
    main()
