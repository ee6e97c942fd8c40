"""Numbers in text. A spelling counts as a number only where storing the number would lose nothing."""

import math
import re
from collections.abc import Sequence
from decimal import Decimal
from typing import Annotated

import msgspec

Number = int | float

_SURE_DIGITS = 15  # any decimal of so many digits survives a double
# JSON's grammar is the strict one that is wanted (no leading zero, no plus), and its decoder takes a column at once.
_decode_plain = msgspec.json.Decoder(list[Annotated[int, msgspec.Meta(ge=-(2**63), le=2**63 - 1)] | float]).decode
_TYPOGRAPHY = str.maketrans("０１２３４５６７８９．，－−–\u202f\u2009’", "0123456789.,---\xa0\xa0'")
_ACCOUNTANTS_MINUS = re.compile(r"\((\d[^()]*)\)|(\d[^-]*)-")
_IP_ADDRESS = re.compile(r"(?:(?:25[0-5]|2[0-4]\d|[01]?\d?\d)\.){3}(?:25[0-5]|2[0-4]\d|[01]?\d?\d)")


def _grammar(mark: str, thousands: str) -> re.Pattern[str]:
    grouped = rf"[1-9]\d{{0,2}}(?P<gap>[{thousands}'\xa0 ])\d{{3}}(?:(?P=gap)\d{{3}})*"
    return re.compile(
        rf"(?P<sign>[-+]?)(?P<whole>{grouped}|\d*)(?:[{mark}](?P<fraction>\d+))?(?P<exponent>[eE][-+]?\d{{1,3}})?",
        re.ASCII,
    )


_GRAMMARS = {".": _grammar(".", ","), ",": _grammar(",", ".")}


def parse_all(cells: Sequence[str], mark: str) -> list[Number] | None:
    """The numbers, if every cell is one. No cell is empty."""
    if (numbers := _parse_plain(cells, mark)) is not None:
        return numbers
    numbers = []
    for cell in cells:
        if (number := parse(cell, mark)) is None:
            return None
        numbers.append(number)
    return numbers


def _parse_plain(cells: Sequence[str], mark: str) -> list[Number] | None:
    if mark == ".":
        joined = ",".join(cells)
    elif "." in (joined := "\0".join(cells)):
        return None
    else:
        joined = joined.replace(",", ".").replace("\0", ",")
    try:
        numbers: list[Number] = _decode_plain(f"[{joined}]")
    except msgspec.DecodeError:
        return None
    if len(numbers) != len(cells) or "e" in joined or "E" in joined:
        return None
    if "." in joined and max(map(len, cells)) > _SURE_DIGITS and msgspec.json.encode(numbers)[1:-1] != joined.encode():
        return None
    return numbers


def parse(cell: str, mark: str, insist: bool = False) -> Number | None:
    """With `insist`, the caller has said that this is a number, so zeros, a plus and excess digits may go."""
    text = cell.strip() if cell.isascii() else cell.strip().translate(_TYPOGRAPHY)
    if text.endswith((")", "-")) and (insist or mark in text) and (owed := _ACCOUNTANTS_MINUS.fullmatch(text)):
        text = "-" + (owed[1] or owed[2])
    if not (match := _GRAMMARS[mark].fullmatch(text)):
        return None
    sign, whole, gap, fraction, exponent = match.groups("")
    if not (whole or fraction) or (gap == "." and _IP_ADDRESS.fullmatch(text)):
        return None
    if not insist and _is_code(sign, whole, gap, fraction, exponent):
        return None
    digits = sign + (whole.replace(gap, "") if gap else whole)
    if not fraction and not exponent:
        if len(digits) < 40 and -(2**63) <= (integer := int(digits)) < 2**63:
            return integer
        if not insist:
            return None
    spelled = f"{digits}.{fraction or 0}{exponent}"
    number = float(spelled)
    return number if insist or is_exact(spelled, number) else None


def _is_code(sign: str, whole: str, gap: str, fraction: str, exponent: str) -> bool:
    """Such as 01234, +8221234567, 555 123 456, 12e3 or 1E5."""
    if len(whole) > 1 and whole[0] == "0":
        return True
    has_letter = exponent[1:].isdigit() and (len(whole) > 1 or exponent[0] == "E")
    return not fraction and (sign == "+" or gap == " " or has_letter)


def is_exact(spelled: str, number: float) -> bool:
    """Whether the double gives back every digit that was written."""
    if len(spelled) <= _SURE_DIGITS and 1e-300 < abs(number) < 1e300:
        return True
    if not math.isfinite(number):
        return False
    written = Decimal(spelled)
    digits = len(written.as_tuple().digits)
    return written == Decimal(repr(number)) or (digits < 40 and written == Decimal(f"{number:.{digits - 1}e}"))
