"""From what has been seen of a file to the table's columns, and the notes that say why."""

import apsw

from keepline.protocol.errors import ToolError, suggest
from keepline.protocol.files import Import
from keepline.workers.sqlite.files.batches import Batch
from keepline.workers.sqlite.files.columns import VERSION_NAME, Column, DecimalMarks, TextColumn
from keepline.workers.sqlite.files.date_plans import DatePlan, plan_for_append
from keepline.workers.sqlite.files.headings import loose_name, matching_name
from keepline.workers.sqlite.files.sources import Source
from keepline.workers.sqlite.files.storage import Storage
from keepline.workers.sqlite.files.tables import Existing
from keepline.workers.sqlite.values import affinity

_MOST_COLUMN_NOTES = 12


class Planner:
    def __init__(self, call: Import, source: Source, existing: Existing | None, connection: apsw.Connection) -> None:
        """`existing` is the table to append to."""
        self.columns: list[Column] = []
        self._call = call
        self._separator = source.separator
        self._keeps_types = source.keeps_types
        self._existing = existing
        self._connection = connection
        self._unnamed: set[int] = set()
        self._types = {loose_name(name): kind for name, kind in (call.types or {}).items()}
        self._targets: dict[int, str] = {}
        self._dates: dict[int, DatePlan | None] = {}

    def see(self, batch: Batch) -> None:
        self._unnamed = batch.unnamed
        for name in batch.names[len(self.columns) :]:
            if self._separator:
                self.columns.append(TextColumn(name, self._call.decimal or ".,", len(batch.names)))
            else:
                self.columns.append(Column(name, self._keeps_types))
        for place, (column, cells) in enumerate(zip(self.columns, batch.columns, strict=False)):
            column.see(cells, batch.lines)
            if column.kinds and place not in self._dates:
                self._dates[place] = self._date_plan(place)
            if dates := self._dates.get(place):
                dates.dates.see(cells, batch.lines)

    def plan(self) -> list[Storage]:
        marks = self._marks()
        kept = [place for place, column in enumerate(self.columns) if column.kinds or place not in self._unnamed]
        storages = [self._storage(place, marks) for place in kept]
        return [storage for storage in storages if not (self._existing and storage.name in self._existing.generated)]

    def conclude(self, plan: list[Storage]) -> list[str]:
        """Once the whole file has been seen: refuses what is still unclear, and gives the notes."""
        known = [column.name for column in self.columns] + [storage.name for storage in plan]
        for name in self._call.types or ():
            if not matching_name(name, known):
                raise ToolError("invalid_argument", f'types names "{name}", which the file lacks{suggest(name, known)}')
        notes: list[str] = []
        marks = self._marks()
        for storage in plan:
            column = self.columns[storage.place]
            if (dates := self._dates.get(storage.place)) and (note := dates.conclude()):
                notes.append(note)
            elif isinstance(column, TextColumn) and storage.numeric and column.readings and column.marked:
                marks.require_clear(column)
                if storage.mark == "," or column.has_comma:
                    style = "a decimal comma" if storage.mark == "," else "commas between thousands"
                    notes.append(f'column "{storage.name}" is read with {style}, as in "{column.marked[1]}"')
                if not storage.insist and (merged := column.spellings[storage.mark or "."].merged):
                    notes.append(
                        f'column "{storage.name}" has "{merged[0]}" and "{merged[1]}", which become one number; '
                        + ("a TEXT column" if self._existing else f'types {{"{storage.name}": "TEXT"}}')
                        + " keeps them apart"
                    )
            elif not storage.insist and (note := self._why_text(storage, column)):
                notes.append(note)
        if len(notes) > _MOST_COLUMN_NOTES:
            notes[_MOST_COLUMN_NOTES:] = [f"and {len(notes) - _MOST_COLUMN_NOTES} more such columns"]
        if not self._existing and any(
            self.columns[s.place].odd and not self._has_dates(s) and not s.insist for s in plan
        ):
            notes.append("to make such a column a number, give null_values, skip_lines or types")
        return notes + (self._existing.notes({storage.name for storage in plan}) if self._existing else [])

    def _has_dates(self, storage: Storage) -> bool:
        plan = self._dates.get(storage.place)
        return bool(plan and plan.dates.first and plan.dates.lead >= 0)

    def _date_plan(self, place: int) -> DatePlan | None:
        name, given = self._name(place), self._call.date_order
        if self._wanted(place) or VERSION_NAME.search(name):
            return None
        if self._existing:
            return plan_for_append(self._connection, self._call.table, name, self._existing.types[name], given)
        return DatePlan(name, given, unasked=not self._keeps_types)

    def _name(self, place: int) -> str:
        return self._target(place) if self._existing else self.columns[place].name

    def _wanted(self, place: int) -> str | None:
        """The type that the call names for the column."""
        names = (self.columns[place].name, self._name(place)) if self._types else ()
        return next(filter(None, (self._types.get(loose_name(name)) for name in names)), None)

    def _marks(self) -> DecimalMarks:
        return DecimalMarks(self.columns, self._separator, self._call.decimal)

    def _storage(self, place: int, marks: DecimalMarks) -> Storage:
        column = self.columns[place]
        mark, declared = None, column.type()
        if isinstance(column, TextColumn) and column.kinds and (mark := marks.of(column)):
            declared = column.readings[mark].type()
            # As numbers, the keys 1.1 and 1.10 would be one row, even if the second comes in a later file.
            may_merge = declared == "REAL" or column.spellings[mark].merged
            if may_merge and matching_name(column.name, self._call.primary_key or ()):
                declared = "TEXT"
        numeric = declared in ("INTEGER", "REAL")
        name, wanted = self._name(place), self._wanted(place)
        if wanted:
            declared, numeric = wanted, wanted != "TEXT"
        elif self._existing:
            declared = self._existing.types[name]
            numeric = numeric if affinity(declared) == "BLOB" else affinity(declared) != "TEXT"
        plan = self._dates.get(place)
        dates = (plan.order, plan.before_time) if plan and plan.order else None
        return Storage(
            place, name, declared, numeric, (mark or marks.of_file) if numeric else None, bool(wanted), dates
        )

    def _target(self, place: int) -> str:
        """The existing column that this one of the file is appended to."""
        if place in self._targets:
            return self._targets[place]
        names = list(self._existing.types) if self._existing else []
        name = self.columns[place].name
        target = names[place] if self._call.header_row == 0 and place < len(names) else matching_name(name, names)
        if target is None:
            hint = suggest(name, names) or f"; it has {', '.join(names[:40])}"
            way_out = "header_row=0 matches columns by place" if place in self._unnamed else "rename it, or add it"
            message = f'the file\'s column "{name}" is not in table {self._call.table}{hint} ({way_out})'
            raise ToolError("no_such_column", message)
        if target in self._targets.values():
            raise ToolError("bad_file", f'two of the file\'s columns match "{target}"; rename one of them')
        self._targets[place] = target
        return target

    def _why_text(self, storage: Storage, column: Column) -> str | None:
        is_text = affinity(storage.type) == "TEXT"
        odd = column.odd or (column.marked if isinstance(column, TextColumn) and column.readings else None)
        if self._existing and is_text:
            return None
        if not self._existing and not storage.type and column.kinds == {int, float}:
            way_out = f'types {{"{storage.name}": "REAL"}} converts them'
            return f'column "{storage.name}" keeps integers among its fractions, and 5 / 2 is 2 in SQL; {way_out}'
        if is_text and isinstance(column, TextColumn) and any(r.has_huge_integer for r in column.readings.values()):
            return f'column "{storage.name}" stays text, because REAL would round the long integers among its fractions'
        if odd:
            outcome = "stays text" if is_text else "holds text"
            cause = "of" if isinstance(column, TextColumn) else "the file has the text"
            return f'column "{storage.name}" {outcome}, because {cause} "{odd[1][:40]}" on line {odd[0]}'
        if storage.numeric and column.kinds == {str} and affinity(storage.type) != "NUMERIC":
            is_number = isinstance(column, TextColumn) and column.readings
            return None if is_number else f'the {storage.type} column "{storage.name}" was given text'
        return None
