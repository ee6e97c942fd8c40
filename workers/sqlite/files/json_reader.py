"""JSON and JSON Lines as batches: an array, objects one after another, or an array under one key of an object."""

from collections.abc import Callable, Iterator, Sequence
from decimal import Decimal
from itertools import chain
from typing import Any

import msgspec

from keepline.protocol.errors import ToolError, suggest
from keepline.protocol.files import Import
from keepline.protocol.text_files import TextFile
from keepline.workers.sqlite.files.batches import Batch
from keepline.workers.sqlite.files.headings import usable_names
from keepline.workers.sqlite.files.json_frames import rows_of
from keepline.workers.sqlite.files.json_scanner import Scanner
from keepline.workers.sqlite.values import SqlValue, from_json

_Record = tuple[int, Any]  # its line, and its value
_BATCH_ROWS = 2000
_encode = msgspec.json.Encoder(decimal_format="number").encode


class JsonSource:
    def __init__(self, text: TextFile, call: Import, by_line: bool, check: Callable[[], None], notes: list[str]):
        self._text = text
        self._check = check
        self._by_line = by_line
        self._has_header = call.header_row != 0
        self._header: list[str] | None = None  # of rows that are arrays
        self._orient = call.orient
        self._updates = call.on_conflict == "update"
        self._is_one_object = False  # and no array in it holds the rows
        self._key = None if by_line or call.key == "" else self._find_key(call.key, notes)
        if call.orient and not self._is_one_object:
            raise ToolError("invalid_argument", "orient is for a file that is one JSON object; leave it out")

    def batches(self, notes: list[str]) -> Iterator[Batch]:
        keys: dict[str, None] = {}
        names: list[str] = []
        with self._text.reading() as text:
            scanner = Scanner(text, self._check)
            for group in _groups(self._objects(self._records(scanner, notes), keys), scanner):
                lines, objects = [line for line, _ in group], [members for _, members in group]
                keys.update(dict.fromkeys(chain.from_iterable(objects)))
                if len(keys) > len(names):
                    names = usable_names([*names, *map(_whole_characters, list(keys)[len(names) :])], notes)
                columns = [_storable([members.get(key) for members in objects], lines, notes) for key in keys]
                given = [{at for at, key in enumerate(keys) if key in row} for row in objects if self._updates]
                yield Batch(lines, names, columns, set(), given=given)

    def _find_key(self, wanted: str | None, notes: list[str]) -> str | None:
        """Where the file is one object, the key whose array holds the rows."""
        arrays: dict[str, str] = {}  # with the character that starts the first element
        others: list[str] = []
        with self._text.reading() as text:
            scanner = Scanner(text, self._check)
            is_object = scanner.peek() == "{"
            for key in scanner.members() if is_object else ():
                others.append(key)
                if key == "columns" or scanner.peek() != "[":
                    value = scanner.value()
                    if key == "columns" and isinstance(value, list) and all(isinstance(name, str) for name in value):
                        self._header = value
                    continue
                arrays[key] = ""
                for _ in scanner.items("]"):
                    arrays[key] = arrays[key] or scanner.peek()
                    scanner.value()
            is_alone = is_object and not scanner.peek()
        if wanted is not None and not (is_alone and wanted in arrays):
            raise ToolError("invalid_argument", f'the file has no array under key "{wanted}"{suggest(wanted, arrays)}')
        starts = ("{", "[", "") if self._header else ("{", "[")
        tables = [wanted] if wanted is not None else [key for key, start in arrays.items() if start in starts]
        if not is_alone or not tables or self._orient:
            self._header = None
            self._is_one_object = is_alone
            return None
        if len(tables) > 1:
            choices = ", ".join(f'"{key}"' for key in tables[:20])
            raise ToolError("bad_file", f'the rows could be under {choices}; give key to say which, or "" for one row')
        used = (tables[0], "columns") if self._header and arrays[tables[0]] != "{" else (tables[0],)
        left_out = ", ".join([key for key in others if key not in used][:20])
        notes.append(f'rows: the array under "{tables[0]}"' + (f"; not imported: {left_out}" if left_out else ""))
        return tables[0]

    def _records(self, scanner: Scanner, notes: list[str]) -> Iterator[_Record]:
        if not scanner.peek() and not self._by_line:
            raise ToolError("bad_file", "the file is empty: line 1 should hold JSON")
        if self._is_one_object:
            line = scanner.line
            yield from ((line, row) for row in rows_of(scanner.value(), self._orient, notes))
            return
        if self._key is not None:
            for key in scanner.members():
                if scanner.peek() == "[":
                    yield from (record for record in _elements(scanner) if key == self._key)
                else:
                    scanner.value()
            return
        while start := scanner.peek():
            line = scanner.line
            if start != "[":
                yield line, scanner.value()
            elif not self._by_line:
                yield from _elements(scanner)
            else:  # a line may be one row as an array, or the file may be plain JSON after all
                elements = _elements(scanner)
                first = next(elements, None)
                if first and isinstance(first[1], dict | list):
                    yield from chain([first], elements)
                elif first:
                    yield line, [value for _, value in chain([first], elements)]
            scanner.take(",")

    def _objects(self, records: Iterator[_Record], keys: dict[str, None]) -> Iterator[_Record]:
        """Rows are all objects, all arrays or all plain values. A header adds its names to `keys`."""
        shape: type | None = None
        header = usable_names(self._header, []) if self._header else None
        keys.update(dict.fromkeys(header or ()))
        for line, record in records:
            own_shape = type(record) if isinstance(record, dict | list) else object
            if own_shape is not (shape := shape or own_shape):
                raise ToolError("bad_file", f"line {line}: {record!r:.40} is not a row like those before it; remove it")
            if shape is dict:
                yield line, record
            elif shape is object:
                yield line, {"value": record}
            elif header is None and self._has_header and all(isinstance(name, str) for name in record):
                header = usable_names(record, [])
                keys.update(dict.fromkeys(header))
            else:
                header = header or usable_names([""] * len(record), [])
                if len(record) > len(header):
                    raise ToolError("bad_file", f"line {line} has {len(record)} values for {len(header)} columns")
                yield line, dict(zip(header, record, strict=False))


def _elements(scanner: Scanner) -> Iterator[_Record]:
    for _ in scanner.items("]"):
        yield scanner.line, scanner.value()


def _groups(records: Iterator[_Record], scanner: Scanner) -> Iterator[list[_Record]]:
    """A group also ends whenever the scanner reads on, so that large rows come few at a time."""
    group: list[_Record] = []
    read = scanner.characters_read
    for record in records:
        group.append(record)
        if len(group) == _BATCH_ROWS or scanner.characters_read > read + (1 << 18):
            yield group
            group, read = [], scanner.characters_read
    yield group


def _storable(values: list[Any], lines: list[int], notes: list[str]) -> Sequence[SqlValue]:
    kinds = set(map(type, values)) - {type(None)}
    if kinds <= {str} or (kinds == {int} and max(map(abs, filter(None, values)), default=0) < 2**63):
        return values
    stored: list[SqlValue] = []
    for line, value in zip(lines, values, strict=True):
        if value != value:  # true of NaN alone
            if not any(note.startswith("NaN") for note in notes):
                notes.append(f"NaN is stored as NULL, since SQLite has none (first on line {line})")
            stored.append(None)
            continue
        try:
            stored.append(_sql_value(value))
        except UnicodeEncodeError:
            raise half_a_character(line) from None
    return stored


def _sql_value(value: Any) -> SqlValue:
    if isinstance(value, int):
        return int(value) if -(2**63) <= value < 2**63 else str(value)
    if isinstance(value, Decimal):
        return str(value)
    if not isinstance(value, dict | list):
        return from_json(value)
    if isinstance(value, dict) and value.keys() in ({"$blob"}, {"$int"}, {"$real"}, {"$text"}):
        try:
            return from_json(value)
        except ToolError:  # it only looks like a tag
            return _encode(value).decode()
    return _encode(value).decode()


def _whole_characters(name: str) -> str:
    return name.encode(errors="replace").decode()


def half_a_character(line: int) -> ToolError:
    return ToolError(
        "bad_file", f"line {line} has half of a surrogate pair, such as \\ud83d, which is no text; mend it"
    )
