import random
import re
import warnings

import pytest

from keepline.workers.recording.reader import Chunk
from keepline.workers.text.blocks import Block
from keepline.workers.text.needles import Sieve, needles

PATTERN_PIECES = [
    *"aabbkK한|()?*+.^$ {}]",
    "(?:",
    "(?!",
    "(?i:",
    "[ab|(]",
    "[^a]",
    r"\(",
    r"\b",
    r"\x61",
    "{0}",
    "{1,2}",
]
OUTPUT_PIECES = [*"aabbkKA한\u212a( \r\n\b\0\x1b{}]", "\r\n", "\x1b[1m", "\x1b[2C", "\x1b[K", "\x1b[2;1H", "\x1b["]


@pytest.mark.parametrize(
    ("pattern", "words"),
    [
        ("kernel panic", ["kernel panic"]),
        ("(?i)panic|oops", ["panic", "oops"]),
        (r"\b(error|fail)\b", ["error", "fail"]),
        (r"^eth\d+ is (up|down)s?", [" is "]),
        ("errors?", ["error"]),
        (r"panic|\d+", []),
    ],
)
def test_the_words_that_a_match_must_hold(pattern, words):
    assert needles(re.compile(pattern)) == words


def test_no_block_with_a_match_is_ruled_out():
    chance, ruled_out = random.Random(1), 0
    for _ in range(20_000):
        source = chance.choice(["", "(?i)"]) + "".join(chance.choices(PATTERN_PIECES, k=chance.randint(1, 5)))
        try:
            with warnings.catch_warnings(action="ignore"):
                pattern = re.compile(source, re.MULTILINE)
        except re.error:
            continue
        encoding = chance.choice(["utf-8", "euc_kr"])
        block = Block(Chunk(0, "".join(chance.choices(OUTPUT_PIECES, k=14)).encode(encoding, "ignore")), encoding)
        if Sieve(pattern).rules_out(block):
            ruled_out += 1
            assert not any(map(pattern.search, block.lines)), (source, block.data)
    assert ruled_out > 2000
