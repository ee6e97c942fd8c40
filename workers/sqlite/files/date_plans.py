"""Whether a column's dates are stored as ISO 8601, and the note that says why."""

import re

import apsw

from keepline.protocol.errors import ToolError
from keepline.workers.sqlite.connections import quote
from keepline.workers.sqlite.files.dates import ISO, ORDERS, Cell, Dates, to_iso
from keepline.workers.sqlite.rawtext import lenient

_SAMPLE_ROWS = 200


class DatePlan:
    def __init__(self, name: str, given: str | None, *, unasked: bool = False, held: str | None = None) -> None:
        """`held` is a date that the column holds. Without one, it converts if `given` an order, or `unasked`."""
        self._name = name
        self._given = given
        self._held = held
        self._holds_iso = bool(held and ISO.fullmatch(held))
        self._unasked = unasked or self._holds_iso
        self.dates = Dates(among_others=self._holds_iso)
        self.before_time = " " if held and held[10:11] == " " else "T"

    @property
    def order(self) -> str | None:
        """The one to convert by. None keeps the column as typed."""
        if not self.dates.first or ((self.dates.other or self._held) and not self._holds_iso):
            return None
        return self._given or (self.dates.order if self._unasked else None)

    def conclude(self) -> str | None:
        dates, column = self.dates, f'column "{self._name}"'
        if self._held and not self._holds_iso and (added := dates.first or dates.first_iso):
            return f'{column} holds dates such as "{self._held}", so {_cited(added)} and the rest are added as typed'
        if not dates.first:
            return None
        if order := self.order:
            if unfit := dates.unfit.get(order):
                way_out = f'give another date_order, or keep the column as typed with types {{"{self._name}": "TEXT"}}'
                raise ToolError(
                    "bad_file", f"{_cited(unfit)} in {column} is no date with the {ORDERS[order]}; {way_out}"
                )
            example = (dates.short_year or dates.two_readings or dates.first)[1]
            return (
                f'{column} has its dates as ISO 8601: "{example}" is {to_iso(example, order, self.before_time)}'
                + ", and a year of two digits lies from 1969 to 2068" * bool(dates.short_year)
                + (f", but {_cited(dates.other)} is no date, and stays" if dates.other else "")
                + f'; types {{"{self._name}": "TEXT"}} keeps them as typed'
            )
        if self._holds_iso:
            raise ToolError("bad_file", f"{column} holds ISO 8601 dates, but {self._doubt()}")
        if dates.other:
            because = f"because {_cited(dates.other)} is no date; null_values or skip_lines leaves that out"
            return f"{column} keeps its dates as typed, {because}" if dates.lead >= 0 else None
        if dates.order:
            return f'{column} keeps its dates as typed; date_order "{dates.order}" makes them ISO 8601'
        return f"{column} keeps its dates as typed, because {self._doubt()}"

    def _doubt(self) -> str:
        dates = self.dates
        fitting = " or ".join(f'"{order}"' for order in ORDERS if order not in dates.unfit)
        if not fitting:
            cited = f"{_cited(dates.unfit['mdy'])} and {_cited(dates.unfit['dmy'])}"
            return f"{cited} disagree on whether the day comes first; mend one of them"
        if dates.second_spelling and dates.first:
            cause = f"{_cited(dates.first)} and {_cited(dates.second_spelling)} are spelled in two ways"
        elif dates.short_year:
            cause = f"{_cited(dates.short_year)} has a year of two digits"
        else:
            cause = f"{_cited(dates.two_readings or (0, ''))} could have the day or the month first"
        return f"{cause}; give date_order {fitting} to convert them"


def plan_for_append(
    connection: apsw.Connection, table: str, name: str, kind: str, given: str | None
) -> DatePlan | None:
    """Follows what the column holds, or else its declared type. None where it holds no dates."""
    sql = f"SELECT substr({quote(name)}, 1, 60) FROM {quote(table)} WHERE {quote(name)} != '' LIMIT {_SAMPLE_ROWS}"
    with lenient:
        values = [str(value) for (value,) in connection.execute(sql)]
    if not values:
        return DatePlan(name, given, held="2000-01-01" if re.search("DATE|TIME", kind, re.IGNORECASE) else None)
    iso = list(filter(ISO.fullmatch, values))
    spelled = [value for value in values if any(to_iso(value, order) != value for order in ORDERS)]
    held = max(spelled, iso, key=len)
    return DatePlan(name, given, held=max(held, key=len)) if held else None


def _cited(cell: Cell) -> str:
    return f'"{cell[1][:40]}" on line {cell[0]}'
