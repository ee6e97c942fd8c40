"""The `results` of a fleet run, kept within `max_bytes` as they arrive."""

from dataclasses import dataclass

import msgspec

from keepline.protocol.fleet import CommandResult

_LEAST_ROOM_FOR_ENTRIES = 50_000  # for all but their outputs, so that a small max_bytes still names each device
_RANKS = {"done": 1, "skipped": 2}  # what failed is the last to be left out


@dataclass
class _Entry:
    place: tuple[int, int]
    result: CommandResult
    frame_bytes: int
    output_bytes: int = 0
    parsed_bytes: int = 0  # with the warnings, which also come from the output and cannot be cut


class Report:
    """Long outputs are cut to one length, so that the first to arrive cannot crowd out the rest."""

    def __init__(self, max_bytes: int) -> None:
        self.is_truncated = False
        self.is_full = False  # entries have been left out
        self._max_bytes = self._share = max_bytes
        self._room_for_entries = max(max_bytes, _LEAST_ROOM_FOR_ENTRIES)
        self._entries: list[_Entry] = []
        self._added_bytes = 0

    def add(self, place: tuple[int, int], result: CommandResult) -> None:
        frame = msgspec.json.encode(msgspec.structs.replace(result, output="", parsed=None, warnings=None))
        entry = _Entry(place, result, len(frame), len((result.output or "").encode()))
        entry.parsed_bytes = sum(len(msgspec.json.encode(each)) for each in (result.parsed, result.warnings) if each)
        self._cut(entry)
        self._entries.append(entry)
        self.is_truncated |= result.truncated
        self._added_bytes += entry.frame_bytes + entry.output_bytes + entry.parsed_bytes
        if self._added_bytes > self._max_bytes + self._room_for_entries:
            self._fit()

    def results(self) -> list[CommandResult]:
        self._fit()
        return [entry.result for entry in sorted(self._entries, key=lambda entry: entry.place)]

    def _fit(self) -> None:
        self._added_bytes, room = 0, self._room_for_entries
        self._entries.sort(key=lambda entry: (_RANKS.get(entry.result.status, 0), entry.place))
        for count, entry in enumerate(self._entries):
            if (room := room - entry.frame_bytes) < 0:
                del self._entries[count:]
                self.is_truncated = self.is_full = True
                break
        sizes, room = sorted(entry.output_bytes + entry.parsed_bytes for entry in self._entries), self._max_bytes
        for count, size in enumerate(sizes):
            if size > (share := room // (len(sizes) - count)):
                self._share = min(self._share, share)
                break
            room -= size
        for entry in self._entries:
            self._cut(entry)

    def _cut(self, entry: _Entry) -> None:
        if entry.output_bytes + entry.parsed_bytes <= self._share:
            return
        result = entry.result
        self.is_truncated = result.truncated = True
        if entry.parsed_bytes > self._share:
            result.parsed, result.warnings, entry.parsed_bytes = None, None, 0
        entry.output_bytes = min(entry.output_bytes, room := self._share - entry.parsed_bytes)
        result.output = result.output and result.output[:room].encode()[:room].decode(errors="ignore")
