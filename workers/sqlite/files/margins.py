"""The rows at a table's edges that are no data: units under the header, and totals at the end."""

import math
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal

from keepline.workers.sqlite.files.batches import Batch
from keepline.workers.sqlite.files.numbers import Number, parse, parse_all

Verdict = Literal["sure", "perhaps"] | None

_NEARBY_ROWS = 20
_FEWEST_UNLABELLED = 3  # rows to add up, since 1, 2, 3 and 10, 20, 30 are data
_TOTAL = (
    r"\b(?:(?:grand |sub)?total[esit]{0,2}|totaal|sum|summ[ae]|suma|gesamt\w*|razem|celkem|toplam|итого|всего|계)\b"
    r"|합 ?계|총계|총합|合計|合计|总计|總計"
)
_LABEL = re.compile(rf"\W*(?:{_TOTAL})\W*(?:\(.*\))?", re.IGNORECASE)
_IN_LABEL = re.compile(_TOTAL, re.IGNORECASE)
_CURRENCY = re.compile(r"[$€£¥₩₹원円]|\b(?:USD|EUR|GBP|JPY|KRW|CNY|CHF|CAD|AUD|INR|SEK|NOK|DKK|PLN|CZK|BRL|MXN)\b")
_ONE_UNIT = (
    r"(?:[pnuµμmcdhkKMGT]?(?:[mgslLAVWJNKBbt]|Hz|Pa|Wh|Ah|VA|bar|mol|bit|bps|pps|iB|eV|cal|Ω|[Oo]hm)"
    r"|[%‰°]|[°℃℉][CF]?|deg ?[CF]?|[CFhd]|dB[mAi]?|rpm|pp[mb]|psi|mmHg|mph|kph|ha|in|ft|yd|mi|oz|lbs?|gal"
    r"|(?i:sec|min|hr|hour|day|week|month|yr|year|second|minute|meter|metre|gram|degree|byte|pc|piece|unit|count"
    rf"|percent|euro|dollar|thousand|million)s?|ea|Stk\.?|개|명|건|個|[kKM]?(?:{_CURRENCY.pattern})[kKmM]?)(?:\^?-?[123]|[²³])?"
)
_UNIT = re.compile(rf"(?:in |1/)?{_ONE_UNIT}(?:(?:[/·* ]| per ){_ONE_UNIT}){{0,3}}|[(\[][^\d\s].{{0,20}}[)\]]")
_NO_VALUE = re.compile(r"\W*(?:n/?a|nan|null|none|blank|empty|missing|unknown|tbd)\W*", re.IGNORECASE)
_BESIDE_UNITS = re.compile(r"-+|units?:?|einheit|단위|単位|utc|[ymdhs]{2,4}(?:[-/.: ][ymdhs]{2,4})+", re.IGNORECASE)


def starts_with_units(batch: Batch) -> bool:
    """Units stand over columns of numbers, and nothing else in their row could be a value."""
    over_numbers = []
    for first, *below in (cells[:_NEARBY_ROWS] for cells in batch.columns):
        if not (text := _text(first)) or _BESIDE_UNITS.fullmatch(text):
            continue
        is_unit = bool(_UNIT.fullmatch(text)) and not _NO_VALUE.fullmatch(text)
        if _holds_numbers(below) and not _is_number(first):
            over_numbers.append(is_unit)
        elif not is_unit:
            return False
    said = "".join(_text(cells[0]) for cells in batch.columns)
    if len(said) == 1 and said.isalpha():  # as likely a grade or a code
        return False
    return len(batch.columns) > 1 and 0 < len(over_numbers) <= 2 * sum(over_numbers)


def last_full_row(batch: Batch) -> int:
    """The place of the last row, short of a footer's lines, which have one text each."""
    for at in reversed(range(len(batch.lines))[-_NEARBY_ROWS:]):
        filled = [cells[at] for cells in batch.columns if _text(cells[at])]
        if len(filled) > 1 or any(map(_is_number, filled)):
            return at
    return len(batch.lines) - 1


def is_totals(batch: Batch, at: int, rows_above: Callable[[], Iterable[Batch]]) -> Verdict:
    """`rows_above` reads the file again, so it is called only for a row that may well be one."""
    row = {place: cells[at] for place, cells in enumerate(batch.columns) if _text(cells[at])}
    nearby = [cells[max(0, at - _NEARBY_ROWS) : at] for cells in batch.columns]
    numbers = {place: cell for place, cell in row.items() if _is_number(cell)}
    words = {place: text for place, cell in row.items() if place not in numbers and (text := _text(cell))[-1] != "%"}
    is_labelled = bool(_LABEL.fullmatch(words.get(min(row, default=0), "")))
    has_label = is_labelled or any(_IN_LABEL.search(text[:100]) for text in words.values())
    by_name: Verdict = "perhaps" if any(_LABEL.fullmatch(words.get(place, "")) for place in (0, 1)) else None
    if not numbers or not (has_label or all(_outweighs(cell, nearby[place]) for place, cell in numbers.items())):
        return by_name
    count, sums = _add_up(rows_above(), numbers)
    matching = [cell for place, cell in numbers.items() if _is_sum(cell, sums[place], count if has_label else 1)]
    # Beside its sums, a row that calls itself a total may have an average or a ratio.
    adds_up = 2 * len(matching) > len(numbers) if has_label else len(matching) == len(numbers)
    if not adds_up or not any(_number(cell, ".") or _number(cell, ",") for cell in matching):
        return by_name
    names_nothing = 0 not in numbers and all(_holds_numbers(nearby[place]) for place in words)
    if is_labelled or (count >= _FEWEST_UNLABELLED and (has_label or names_nothing)):
        return "sure"
    return "perhaps" if count >= _FEWEST_UNLABELLED or (count > 1 and (has_label or names_nothing)) else by_name


def _add_up(batches: Iterable[Batch], places: Iterable[int]) -> tuple[int, dict[int, dict[str, float]]]:
    """How many rows there are, and each column's sum under each decimal mark."""
    count, sums = 0, {place: dict.fromkeys(".,", 0.0) for place in places}
    for batch in batches:
        count += len(batch.lines)
        for place, by_mark in sums.items():
            for mark in by_mark if place < len(batch.columns) else ():
                by_mark[mark] += _sum(batch.columns[place], mark)
    return count, sums


def _sum(cells: Sequence[Any], mark: str) -> float:
    present = list(filter(None, cells))
    plain = parse_all(present, mark) if set(map(type, present)) == {str} else None
    return sum(plain or (_number(cell, mark) or 0 for cell in present))


def _is_sum(cell: Any, sums: dict[str, float], roundings: int) -> bool:
    """A sheet adds up the values that it holds, and saves each of them as it shows it."""
    for mark, exact in sums.items():
        if (total := _number(cell, mark)) is not None:
            shown = re.search(rf"[{mark}](\d+)", str(cell))
            slack = 0.51 * roundings * 0.1 ** len(shown[1]) if shown else 0
            if math.isclose(total, exact, rel_tol=1e-11, abs_tol=slack):
                return True
    return False


def _outweighs(cell: Any, above: Sequence[Any]) -> bool:
    return any(
        abs(total) >= 0.99 * abs(_sum(above, mark)) for mark in ".," if (total := _number(cell, mark)) is not None
    )


def _holds_numbers(cells: Sequence[Any]) -> bool:
    filled = [cell for cell in cells if _text(cell)]
    return 0 < len(filled) <= 2 * sum(map(_is_number, filled))


def _is_number(cell: Any) -> bool:
    return any(_number(cell, mark) is not None for mark in ".,")


def _number(cell: Any, mark: str) -> Number | None:
    if isinstance(cell, str):
        return parse(_CURRENCY.sub("", cell), mark, insist=True) if len(cell) < 50 else None
    return cell if isinstance(cell, int | float) else None


def _text(cell: Any) -> str:
    return "" if cell is None else str(cell).strip()
