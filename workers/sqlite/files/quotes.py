"""What the quotes in delimited text mean: a field's bounds, empty text, or just themselves."""

import re

QUOTED = r'"[^"]*+(?:""[^"]*+)*+"'
QUOTING_OFF = "or give quoting=false if quotes in this file are plain text"


def quotes_sparingly(sample: str, separator: str) -> bool:
    """Then "" is written on purpose, as empty text. A program that quotes all text writes it for a missing value."""
    needed = re.compile(rf'[{re.escape(separator)}",;\t|\r\n]|^ | $')
    fields = re.findall(rf"(?<![^{re.escape(separator)}\r\n]) *+({QUOTED})", sample)
    return all(field == '""' or needed.search(field[1:-1]) for field in fields)


def are_whole_rows(lines: list[str], separator: str, width: int) -> bool:
    """Two ditto or inch marks are valid quoting, and swallow the rows between them."""
    counts = [line.count(separator) + 1 for line in lines if line.strip()]
    return width > 1 and len(counts) > 1 and set(counts) == {width}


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
