"""TEXT that is not valid UTF-8, which SQLite stores happily and apsw neither reads nor binds.

apsw converts with Python's error handler named "strict". Standing in for that handler lets such text through in
place, so no statement has to be rewritten or run twice. A worker has one thread, so nothing else is affected.
"""

import codecs

_escape = codecs.lookup_error("surrogateescape")


class RawText(str):
    """Each byte that is no UTF-8 is a lone surrogate, as in Python's file names. It binds as those exact bytes."""

    @classmethod
    def of(cls, data: bytes) -> "RawText":
        return cls(data.decode(errors="surrogateescape"))

    @property
    def data(self) -> bytes:
        return self.encode(errors="surrogateescape")


class _Leniency:
    """Within `with lenient:`, decoding UTF-8 never fails. So keep the reading of files outside it."""

    def __init__(self) -> None:
        self.depth = 0
        self.escapes = 0  # grows whenever bad text is let through, so nobody has to search for it

    def __enter__(self) -> None:
        self.depth += 1

    def __exit__(self, *_: object) -> None:
        self.depth -= 1


lenient = _Leniency()


def _handle(error: UnicodeError) -> tuple[str | bytes, int]:
    if isinstance(error, UnicodeDecodeError) and error.encoding == "utf-8" and lenient.depth:
        lenient.escapes += 1
        return _escape(error)
    if isinstance(error, UnicodeEncodeError) and error.encoding == "utf-8" and isinstance(error.object, RawText):
        return _escape(error)
    raise error


def install() -> None:
    codecs.register_error("strict", _handle)


def is_raw(text: str) -> bool:
    return not text.isascii() and readable(text) != text


def readable(text: str) -> str:
    """With U+FFFD for each bad byte."""
    return text.encode(errors="surrogateescape").decode(errors="replace")
