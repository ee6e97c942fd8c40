"""What the quotes in delimited text mean: a field's bounds, empty text, or just themselves."""

import re

QUOTED = r'"[^"]*+(?:""[^"]*+)*+"'
QUOTING_OFF = "or give quoting=false if quotes in this file are plain text"


def quotes_sparingly(sample: str, separator: str) -> bool:
    """Then "" is written on purpose, as empty text. A program that quotes all text writes it for a missing value."""
    needed = re.compile(rf'[{re.escape(separator)}",;\t|\r\n]|^ | $')
    fields = re.findall(rf"(?<![^{re.escape(separator)}\r\n]) *+({QUOTED})", sample)
    return all(field == '""' or needed.search(field[1:-1]) for field in fields)


def whole_rows(lines: list[str], separator: str, width: int) -> list[list[str]]:
    """Those that are rows by themselves, if most are. Two ditto or inch marks are valid quoting, and swallow rows."""
    rows = [line.split(separator) for line in lines if line.strip()]
    whole = [cells for cells in rows if len(cells) == width > 1]
    return whole if len(whole) > max(1, len(rows) / 2) else []


def is_one_field(lines: list[str], separator: str) -> bool:
    """Whether lines that each look like a row still show that their quotes are meant."""
    text = "".join(lines)
    if text.count('"') > 2:  # whatever wrote the row knows how to quote
        return True
    if lines[-1].endswith("\r\n") and not lines[0].endswith("\r\n"):  # a spreadsheet's line break within a cell
        return True
    before, inside, after = text.split('"')
    is_prose = separator in ",;" and inside.count(separator) == inside.count(f"{separator} ")
    return is_prose and f"{separator} " not in before + after and not before.endswith(" ")
