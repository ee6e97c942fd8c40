"""The text of a config or platform file, within limits that keep the TOML parser quick and off Python's stack limit."""

import os
import re

from keepline.protocol.text_files import read_bytes

MAX_DEPTH = 32
# A string that is never closed ends with its line or with the file, so no text is scanned twice.
_STRING_OR_COMMENT = re.compile(
    r'"""(?:[^"\\]++|\\.|"(?!""))*+"{0,5}|"(?:[^"\\\n]++|\\.)*+"?'
    r"|'''(?:[^']++|'(?!''))*+'{0,5}|'[^'\n]*+'?|#[^\n]*+",
    re.DOTALL,
)
_NESTING = re.compile(rf"[][{{}}]|(?:\.[\w \t-]++){{{MAX_DEPTH}}}")
_STEPS = {"[": 1, "{": 1, "]": -1, "}": -1}


def read_toml(path: str | os.PathLike[str]) -> str:
    try:
        text = read_bytes(path).decode("utf-8-sig").replace("\r\n", "\n").replace("\r", "\n")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ValueError(f"line {line} is not UTF-8, as TOML must be; save the file as UTF-8") from None
    _check_depth(_STRING_OR_COMMENT.sub(lambda found: "_" + "\n" * found[0].count("\n"), text))
    return text


def _check_depth(outline: str) -> None:
    """Of brackets, and of the parts of a dotted key, whose cost to the parser grows with their square."""
    depth = 0
    for found in _NESTING.finditer(outline):
        depth += _STEPS.get(found[0], 0)
        if depth > MAX_DEPTH or found[0] not in _STEPS:
            line = outline.count("\n", 0, found.start()) + 1
            raise ValueError(f"line {line} is nested more than {MAX_DEPTH} deep; look for a bracket that is not closed")
