"""The keys that can be pressed by name, and what an xterm sends for each."""

import string

from keepline.protocol.errors import suggest

_FUNCTION_KEYS = ["OP", "OQ", "OR", "OS", *(f"[{code}~" for code in (15, 17, 18, 19, 20, 21, 23, 24))]

KEY_BYTES: dict[str, bytes] = {
    **{f"ctrl-{letter}": bytes([code]) for code, letter in enumerate(string.ascii_lowercase, 1)},
    **{f"f{number}": b"\x1b" + code.encode() for number, code in enumerate(_FUNCTION_KEYS, 1)},
    "esc": b"\x1b",
    "tab": b"\t",
    "space": b" ",
    "backspace": b"\x08",
    "delete": b"\x7f",
    "up": b"\x1b[A",
    "down": b"\x1b[B",
    "right": b"\x1b[C",
    "left": b"\x1b[D",
}
# These two depend on the session: its newline, and IAC BRK.
KEY_NAMES = frozenset({*KEY_BYTES, "enter", "break"})
KEYS_IN_WORDS = "enter, ctrl-a … ctrl-z, esc, tab, space, backspace, delete, up, down, left, right, f1 … f12, break"


def key_name(key: str) -> str:
    """The name as it stands in `KEY_NAMES`, so that `Ctrl+C` is `ctrl-c`. Raises `ValueError` for an unknown key."""
    name = key.lower().replace("+", "-")
    if name not in KEY_NAMES:
        raise ValueError(f'key "{key}" is not one of {KEYS_IN_WORDS}{suggest(name, KEY_NAMES)}')
    return name
