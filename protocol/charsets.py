"""Encodings by the names that browsers know (the WHATWG Encoding Standard), and else by Python's.

Some of Python's codecs lack characters that browsers have. `whatwg-NAME` is such a codec with its gaps filled. Settings
and recordings store those names, so the package registers `find_codec` in every process.
"""

import codecs
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

_PREFIX = "whatwg-"

Extras = dict[bytes, str]


class _Recipe(NamedTuple):
    decoder: str
    encoder: str
    extras: Callable[[], Extras]  # consulted only where the codec has no answer


def codec_name(label: str) -> str:
    """The name by which Python finds what the label means. It is its own answer, and may be unknown to Python."""
    import webencodings

    found = webencodings.lookup(label) if label.isascii() else None
    # Browsers refuse ISO-2022-KR and its like, and look for UTF-16's byte-order mark before they heed its label.
    if not found or found.name in ("replacement", "x-user-defined") or label.strip().lower() == "utf-16":
        return label
    return _PREFIX + found.name if found.name in _RECIPES else str(found.codec_info.name)


def find_codec(name: str) -> codecs.CodecInfo | None:
    """For `codecs.register`. Python asks with underscores for hyphens."""
    standard = next((each for each in _RECIPES if (_PREFIX + each).replace("-", "_") == name), None)
    return _filled_in(_PREFIX + standard, _RECIPES[standard]) if standard else None


def _filled_in(name: str, recipe: _Recipe) -> codecs.CodecInfo:
    decoding, encoding, characters = codecs.lookup(recipe.decoder), codecs.lookup(recipe.encoder), recipe.extras()
    sequences = {character: sequence for sequence, character in characters.items()}

    def fill(errors: str, error: Any) -> tuple[str | bytes, int]:
        if isinstance(error, UnicodeEncodeError) and (sequence := sequences.get(error.object[error.start])):
            return sequence, error.start + 1
        if isinstance(error, UnicodeDecodeError):
            for sequence in (error.object[error.start : error.start + length] for length in (1, 2)):
                if sequence in characters:
                    return characters[sequence], error.start + len(sequence)
        return codecs.lookup_error(errors)(error)

    @functools.cache
    def handler(errors: str) -> str:
        codecs.register_error(own := f"{name}.{errors}", functools.partial(fill, errors))
        return own

    def wrapped(function: Any) -> Any:
        return lambda data, errors="strict": function(data, handler(errors))

    def wrapped_class(incremental: Any) -> Any:
        return lambda errors="strict": incremental(handler(errors))

    return codecs.CodecInfo(
        wrapped(encoding.encode),
        wrapped(decoding.decode),
        incrementalencoder=wrapped_class(encoding.incrementalencoder),
        incrementaldecoder=wrapped_class(decoding.incrementaldecoder),
        name=name,
    )


def _controls() -> Extras:
    return {bytes([code]): chr(code) for code in range(0x80, 0xA0)}


def _big5() -> Extras:
    """Windows' symbols, the euro among them, and six characters that HKSCS has twice and Python only once."""
    pairs = [bytes([lead, trail]) for lead in range(0xA1, 0xA4) for trail in range(0x40, 0xFF)]
    twice = zip(b"\xcf\xd3\xd5\xd7\xde\xdf", "廴无癶隶〃仝", strict=True)
    return _decoded({pair: pair for pair in pairs}, "cp950") | {bytes([0xC6, trail]): each for trail, each in twice}


def _euc_jp() -> Extras:
    """NEC's and IBM's rows, and Windows' forms of some symbols. Shift-JIS packs two rows under each lead byte."""
    as_shift_jis = {}
    for row in (0, 1, 12, 88, 89, 90, 91):
        for cell in range(94):
            lead, trail = divmod(row * 94 + cell, 188)
            lead, trail = lead + (0x81 if lead < 0x1F else 0xC1), trail + (0x40 if trail < 0x3F else 0x41)
            as_shift_jis[bytes([0xA1 + row, 0xA1 + cell])] = bytes([lead, trail])
    return _decoded(as_shift_jis, "cp932")


def _decoded(equivalents: dict[bytes, bytes], codec: str) -> Extras:
    characters = {sequence: other.decode(codec, "replace") for sequence, other in equivalents.items()}
    return {sequence: character for sequence, character in characters.items() if "\ufffd" not in character}


_RECIPES = {
    **{f"windows-{page}": _Recipe(f"cp{page}", f"cp{page}", _controls) for page in (874, *range(1250, 1259))},
    "big5": _Recipe("big5hkscs", "big5hkscs", _big5),
    "euc-jp": _Recipe("euc_jp", "euc_jp", _euc_jp),
    # As in browsers, GB18030's four-byte characters are read and never written, since a GBK device has none.
    "gbk": _Recipe("gb18030", "gbk", lambda: {b"\x80": "€", b"\xa1\xa4": "\u30fb", b"\xa1\xaa": "\u2015"}),
    "shift_jis": _Recipe("cp932", "cp932", lambda: {b"\\": "¥", b"~": "\u203e"}),
}
