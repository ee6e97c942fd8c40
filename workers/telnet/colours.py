"""Masks a secret through the colour codes inside it, which `grep --color` puts there when it matches a part."""

import re

from keepline.workers.telnet.masking import Masker

MAX_HELD_CODE_BYTES = 1024
_CODE = re.compile(rb"(\x1b\[[0-9;]{0,32}[mK]|\x1b(?:\[[0-9;]{0,32})?\Z)")


class ColourBlindMasker:
    """The masker sees the text alone, and keeps its length, so the codes go back where they were."""

    def __init__(self, masker: Masker) -> None:
        self._masker = masker
        self._state = masker.state

    @property
    def held_bytes(self) -> int:
        return self._state.matched - self._state.shown + self._held_code_bytes()

    def hide_echo(self, secret: bytes) -> None:
        self._masker.hide_echo(secret)

    def feed(self, data: bytes) -> bytes:
        state = self._state
        if not self._masker.is_watching or not (0x1B in data or state.layout or state.open_code):
            state.open_code = b""  # or it would swallow the start of the next secret
            return self._masker.feed(data)
        layout, parts = self._held_layout(), self._split(data)
        shown = self._masker.feed(text := b"".join(parts[::2]))
        if not layout and shown == text:
            return data
        layout += [part if index % 2 else len(part) for index, part in enumerate(parts) if part]
        woven = self._woven(layout, shown)
        return woven + self.release() if self._held_code_bytes() > MAX_HELD_CODE_BYTES else woven

    def release(self) -> bytes:
        return self._woven(self._held_layout(), self._masker.release())

    def finish(self) -> bytes:
        return self._woven(self._held_layout(), self._masker.finish())

    def _held_code_bytes(self) -> int:
        return sum(len(entry) for entry in self._state.layout if isinstance(entry, bytes))

    def _held_layout(self) -> list[int | bytes]:
        held = self._state.matched - self._state.shown
        return self._state.layout or ([held] if held else [])

    def _split(self, data: bytes) -> list[bytes]:
        """Text and codes in turn. A code that the last packet left open is not given twice."""
        begun = self._state.open_code
        parts = _CODE.split(begun + data)
        is_open = len(parts) > 1 and not parts[-1] and not parts[-2].endswith((b"m", b"K"))
        self._state.open_code = parts[-2] if is_open else b""
        if begun:
            first = 0 if parts[0] else 1
            parts[first] = parts[first][len(begun) :]
        return parts

    def _woven(self, layout: list[int | bytes], text: bytes) -> bytes:
        """Lays `text` out as far as it goes, and keeps the rest of the layout."""
        pieces, at, self._state.layout = [], 0, []
        for index, entry in enumerate(layout):
            if isinstance(entry, bytes):
                pieces.append(entry)
                continue
            pieces.append(text[at : at + entry])
            if (at := at + entry) > len(text):
                self._state.layout = [at - len(text), *layout[index + 1 :]]
                break
        return b"".join(pieces)
