"""The start of a text of any length, in bounded memory."""

_SPARE = 2000  # characters, so that line ends which are stripped later leave enough


class Excerpt:
    def __init__(self, max_bytes: int) -> None:
        self.overflowed = False
        self._max_bytes = max_bytes
        self._parts: list[str] = []
        self._room = max_bytes + _SPARE  # in characters, none of which is shorter than a byte

    def add(self, text: str) -> None:
        if text and self._room:
            self._parts.append(text[: self._room])
        if len(text) > self._room and not self.overflowed:
            self.overflowed = bool(text[self._room :].strip("\n"))
        self._room = max(0, self._room - len(text))

    def add_paragraph(self, text: str, *, overflowed: bool = False) -> None:
        """Adds text that starts on a line of its own."""
        if text:
            self.add("\n" + text if self._parts else text)
        self.overflowed |= overflowed

    def kept(self) -> str:
        return "".join(self._parts)

    def cut(self) -> tuple[str, bool]:
        """At most `max_bytes` of UTF-8, and whether that is less than all."""
        text = self.kept()
        if len(text) * 4 <= self._max_bytes or len(data := text.encode()) <= self._max_bytes:
            return text, self.overflowed
        return data[: self._max_bytes].decode(errors="ignore").rstrip("\n"), True
