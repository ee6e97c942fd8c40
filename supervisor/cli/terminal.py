"""Writing to the user's terminal."""

import re
import sys
from collections.abc import Sequence

from keepline.supervisor.runtime.logs import printable

# Colours, cursor movement and erasing pass. Whatever makes a terminal answer, or reach beyond its screen (the title,
# the clipboard), does not: Keepline has answered the device already, and a device is not to be trusted.
_SEQUENCE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|[\]PX^_][^\x07\x1b]*(?:\x07|\x1b\\)?|[ -/]*[0-~])?|[\x05\x80-\x9f]")
_HARMLESS = re.compile(r"\x1b(?:\[[\d;:]*[@A-HJ-MPSTXdfmrsu]|\[\?(?:7|25|47|1049)[hl]|[78DEM]|[()][0B])")
_UNFINISHED = re.compile(r"\x1b(?:\[[0-?]{0,64}|[\]PX^_][^\x07\x1b]{0,256}|[ -/]{0,2})\Z")


class HarmlessOutput:
    def __init__(self) -> None:
        self._held = ""

    def filter(self, text: str) -> str:
        text = self._held + text
        cut = unfinished.start() if (unfinished := _UNFINISHED.search(text, max(0, len(text) - 300))) else len(text)
        self._held = text[cut:]
        return _SEQUENCE.sub(lambda found: found[0] if _HARMLESS.fullmatch(found[0]) else "", text[:cut])

    def write(self, text: str) -> None:
        sys.stdout.buffer.write(self.filter(text).encode())
        sys.stdout.flush()

    def restore(self) -> None:
        """Undoes what a device may have left on: colours, a hidden cursor, line drawing."""
        if sys.stdout.isatty():
            print("\x1b[m\x1b[?25h\x1b[?7h\x1b(B\x0f", end="", flush=True)


def print_table(headers: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    cells = [list(headers), *([printable(str(cell)) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())
