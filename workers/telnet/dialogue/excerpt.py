"""The start of a text of any length, and a little of its end, in bounded memory."""

_EDGE = 2000  # characters kept of both ends, whatever the limit
_EDGE_LINES = 4


class Excerpt:
    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._parts: list[str] = []
        self._room = max(max_bytes, _EDGE) + _EDGE  # in characters, none of which is shorter than a byte
        self.tail = ""
        self.overflowed = False

    def add(self, text: str) -> None:
        if not text:
            return
        if self._room:
            self._parts.append(text[: self._room])
        if len(text) > self._room and not self.overflowed:
            self.overflowed = bool(text[self._room :].strip("\n"))
        self._room = max(0, self._room - len(text))
        self.tail = (self.tail + text[-_EDGE:])[-_EDGE:]

    def add_paragraph(self, text: str, *, overflowed: bool = False) -> None:
        """Adds text that starts on a line of its own."""
        if text:
            self.add("\n" + text if self._parts else text)
        self.overflowed |= overflowed

    def kept(self) -> str:
        if len(self._parts) > 1:
            self._parts = ["".join(self._parts)]
        return self._parts[0] if self._parts else ""

    def take_back(self, start: str) -> str:
        """Removes the last line that begins with `start`, and all after it. Returns what followed `start`."""
        text = self.kept() if self._room else self.tail
        if (at := f"\n{text}".rfind(f"\n{start}")) < 0:
            return ""
        self.tail = text[max(0, at - _EDGE) : at]
        if self._room:  # otherwise it lies past the limit anyway
            self._parts = [text[:at]]
        return text[at + len(start) :]

    def whole_lines(self, most: int) -> list[str]:
        """The last ones that are finished, as they are."""
        text = self.tail if len(self.tail) == _EDGE else "\n" + self.tail
        return text.rsplit("\n", most + 1)[1:-1]

    def last_lines(self) -> list[str]:
        """The last few that are not blank, stripped."""
        return [line for line in map(str.strip, self.tail.rstrip().rsplit("\n", _EDGE_LINES)[-_EDGE_LINES:]) if line]

    def edge_lines(self) -> list[str]:
        """The first few and the last few."""
        if not self._parts:
            return []
        start = self._parts[0] if len(self._parts[0]) >= _EDGE else self.kept()
        first = start[:_EDGE].strip().split("\n", _EDGE_LINES)
        lines = [line.strip() for line in first[:_EDGE_LINES]]
        return lines + self.last_lines() if len(first) > _EDGE_LINES or len(start) > _EDGE else lines

    def cut(self) -> tuple[str, bool]:
        """At most `max_bytes` of UTF-8, and whether that is less than all."""
        text = self.kept()
        if len(text) * 4 <= self._max_bytes or len(data := text.encode()) <= self._max_bytes:
            return text, self.overflowed
        return data[: self._max_bytes].decode(errors="ignore").rstrip("\n"), True
