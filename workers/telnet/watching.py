"""A session's watches. How far each has looked is committed with what it typed and logged, so it acts exactly once."""

import math
import time
from functools import lru_cache

import msgspec

from keepline.protocol.errors import ToolError
from keepline.protocol.watches import (
    MATCHES_IN_A_BURST,
    MAX_WATCH_BYTES,
    MAX_WATCHES,
    Armed,
    ChangeWatch,
    Match,
    SetWatchResult,
    Watching,
    write_match,
)
from keepline.workers.patterns import bounded
from keepline.workers.recording.reader import Chunk
from keepline.workers.telnet.connection import Connection
from keepline.workers.telnet.dialogue.typist import ENTER, Input, shows_a_prompt, type_for_watch
from keepline.workers.telnet.line import Task
from keepline.workers.text.blocks import Block
from keepline.workers.text.grep import Grep

_LOOK_BACK_BYTES = 4096  # of a line that has no end yet
_LINE_END_WITHIN_S = 0.2
_BURST_S = 1
_LONGEST_REPEAT_S = 300
_LOOP_S, _LOOP_TIMES = 10, 20  # a watch that types more often than this is answering itself
_LINE_BYTES, _LABEL_BYTES = 600, 200
_CONTEXT_BYTES, _CONTEXT_LINES = 1000, 5


@lru_cache(maxsize=2 * MAX_WATCHES)
def _grep(pattern: str) -> Grep:
    return Grep(pattern, 0, "pattern")


class Watcher:
    def __init__(self, connection: Connection, memory: int) -> None:
        self._line = connection
        self._memory = memory
        self._line_ends_by = math.inf  # a report waits a moment for the rest of its line
        self._has_looked = False
        self.wake_at = math.inf
        if connection.state.watching is None:
            for armed in connection.settings.watches:
                self._arm(armed)

    @property
    def _state(self) -> Watching:
        state = self._line.state
        state.watching = state.watching or Watching(seen_to=self._line.end)
        return state.watching

    def change(self, request: ChangeWatch, request_id: int) -> Task:
        yield from ()
        state = self._state
        if state.last_change[0] != request_id:  # else a dead worker has done it
            old = next((each for each in state.armed if each.rule.name == request.name), None)
            if request.armed:
                self._check(request.armed, [each for each in state.armed if each is not old])
            if old:
                self._end(old, request.reason)
            if request.armed:
                self._arm(request.armed)
            state.last_change, self.wake_at = (request_id, old is not None), 0
        removed = None if request.armed else state.last_change[1]
        return SetWatchResult([each.summary() for each in state.armed], removed), None

    @property
    def is_armed(self) -> bool:
        return bool((state := self._line.state.watching) and state.armed)

    def look(self) -> None:
        """After each chunk, so before any byte can leave the ring."""
        line, state = self._line, self._line.state.watching
        if not state or not state.armed or line.state.transfer:
            self.wake_at = math.inf
            if state and line.state.transfer:
                state.seen_to = -1  # so that a silence counts from its end
            return
        now, is_news = line.now, state.seen_to != line.end
        if not is_news and now < self.wake_at and self._has_looked:
            return
        line.request, state.seen_to, self._has_looked = 0, line.end, True
        for armed in state.armed if is_news else ():
            armed.quiet_since = now if armed.rule.silence_s else None
        for _, armed, match in sorted(self._scan(state), key=lambda found: (found[2].position, found[0])):
            self._fire(armed, match)
        self.wake_at = min([self._line_ends_by, *map(self._tend, list(state.armed))])

    def publish(self) -> bool:
        """After a commit. True if the supervisor has something new to read."""
        ring, state = self._line.ring, self._line.state.watching
        if not state:
            return False
        ring.has_watches, is_new = bool(state.armed), ring.matches != state.logged
        ring.matches = state.logged
        return is_new

    def _check(self, armed: Armed, others: list[Armed]) -> None:
        rule = armed.rule
        if len(others) >= MAX_WATCHES:
            raise ToolError("limit_exceeded", f"a session may have {MAX_WATCHES} watches; remove one")
        specifications = [(each.rule, each.label, each.armed_by) for each in (armed, *others)]
        if len(msgspec.msgpack.encode(specifications)) > MAX_WATCH_BYTES:
            message = f"a session's watches may take {MAX_WATCH_BYTES} bytes together; remove one, or shorten it"
            raise ToolError("limit_exceeded", message)
        if rule.pattern:
            pattern = _grep(rule.pattern).pattern
            with bounded("pattern"):
                if pattern.search("") and pattern.search("?"):
                    raise ToolError("invalid_argument", "pattern matches every line; make it ask for some text")
        self._line.key_bytes(rule.key or "enter")
        self._line.encoded(rule.send or "")

    def _arm(self, armed: Armed) -> None:
        armed.scanned_to, armed.quiet_since = self._line.end, self._line.now if armed.rule.silence_s else None
        self._state.armed.append(armed)

    def _end(self, armed: Armed, reason: str | None) -> None:
        self._state.armed = [each for each in self._state.armed if each is not armed]
        if armed.unreported:
            self._log(armed, armed.unreported)
        if reason:
            self._log(armed, Match("watch_ended", armed.rule.name, time.time(), self._line.end, reason=reason))

    def _scan(self, state: Watching) -> list[tuple[int, Armed, Match]]:
        line, blocks, found = self._line, dict[int, Block](), []
        is_patient = line.now < self._line_ends_by and not line.close_reason
        is_waiting = False
        for order, armed in enumerate(list(state.armed)):
            if not armed.rule.pattern or (start := max(armed.scanned_to, line.start)) == line.end:
                continue
            if start not in blocks:
                blocks[start] = Block(
                    Chunk(start, line.read(start, line.end)), line.settings.encoding, line.settings.columns
                )
            block = blocks[start]
            try:
                indexes = _grep(armed.rule.pattern).matches(block)
            except ToolError as error:
                self._end(armed, error.message)
                continue
            armed.scanned_to = max(start + block.data.rfind(b"\n") + 1, line.end - _LOOK_BACK_BYTES)
            if indexes and indexes[-1] == block.newlines:  # on the unfinished line
                if is_patient and not armed.rule.types:
                    is_waiting = True
                    indexes.pop()
                else:
                    armed.scanned_to = line.end
            # In a flood, the last match stands for those before it that could not be logged anyway.
            counts = dict.fromkeys(indexes[:MATCHES_IN_A_BURST], 1)
            counts |= dict.fromkeys(indexes[MATCHES_IN_A_BURST:][-1:], len(indexes) - MATCHES_IN_A_BURST)
            found += [(order, armed, self._match_at(armed, block, *each)) for each in counts.items()]
        self._line_ends_by = min(self._line_ends_by, line.now + _LINE_END_WITHIN_S) if is_waiting else math.inf
        return found

    def _match_at(self, armed: Armed, block: Block, index: int, count: int) -> Match:
        text, position = block.lines[index], block.position_of(index)
        if len(text) > _LINE_BYTES // 4 and len(text.encode()) > _LINE_BYTES:
            found = _grep(armed.rule.pattern or "").pattern.search(text)
            text = _cut(text[max(0, found.start() - _LINE_BYTES // 8) if found else 0 :], _LINE_BYTES)
        return Match("match", armed.rule.name, time.time(), position, text.rstrip(), count=count)

    def _fire(self, armed: Armed, match: Match) -> None:
        if armed.repeating or not any(each is armed for each in self._state.armed):
            return
        rule, now = armed.rule, self._line.now
        armed.matches += match.count
        if rule.types:
            match.reason = (withheld := self._type(armed)) and f"nothing was typed: {withheld}"
            if not withheld:
                match.typed, match.armed_by = _cut(armed.label or "", _LABEL_BYTES), armed.armed_by
                armed.typed = (armed.typed[0], armed.typed[1] + 1) if now < armed.typed[0] + _LOOP_S else (now, 1)
        self._report(armed, match)
        if match.reason:
            return
        if armed.typed[1] >= _LOOP_TIMES:
            self._end(armed, f"it typed {_LOOP_TIMES} times in {_LOOP_S} s, so it seems to answer its own echo")
        elif rule.repeat_s:
            armed.repeating = (self._line.end, now + rule.repeat_s, now + _LONGEST_REPEAT_S)
        elif armed.is_once:
            self._end(armed, None)

    def _type(self, armed: Armed) -> str | None:
        line, rule = self._line, armed.rule
        if line.close_reason:
            return "the connection has ended"
        if line.state.send_left > 0:
            return "a line is half typed"
        try:
            typed = Input(keys=(rule.key,)) if rule.key else Input(rule.send or "", ENTER.keys, is_secret=rule.secret)
            with bounded("pattern"):
                matches = _grep(rule.pattern).pattern.search if rule.pattern else None
                is_logging_in = line.settings.login and line.ring.logged_in != line.ring.connection
                return type_for_watch(line, typed, matches, is_logging_in=is_logging_in)
        except ToolError as error:
            return error.message

    def _tend(self, armed: Armed) -> float:
        """Does what time alone calls for, and says when to call again."""
        line, rule, times = self._line, armed.rule, [math.inf]
        if armed.quiet_since is not None and rule.silence_s and not line.close_reason:
            if line.now < (silent_at := armed.quiet_since + rule.silence_s):
                times.append(silent_at)
            else:
                armed.quiet_since = None
                self._fire(armed, Match("match", rule.name, time.time(), line.end))
        if armed.repeating:
            times.append(self._repeat(armed, *armed.repeating))
        if armed.unreported and any(each is armed for each in self._state.armed):
            if self._has_room(armed):
                self._log(armed, armed.unreported)
            else:
                times.append(line.now + _BURST_S / 4)
        return min(times)

    def _repeat(self, armed: Armed, since: int, due_at: float, ends_at: float) -> float:
        line = self._line
        if line.now < due_at:
            return due_at
        if line.now >= ends_at:
            self._end(armed, f"no prompt came in {_LONGEST_REPEAT_S} s of repeating")
        elif shows_a_prompt(line, since) or self._type(armed):
            armed.repeating = None
            if armed.is_once:
                self._end(armed, None)
        else:
            armed.repeating = (since, due_at := line.now + (armed.rule.repeat_s or 0), ends_at)
            return due_at
        return math.inf

    def _has_room(self, armed: Armed) -> bool:
        """Each watch has its own part of the log, so that a noisy one pushes out no other's match."""
        began_at, length, last = armed.burst
        if self._line.ring.matches_taken >= last and self._line.now >= began_at + _BURST_S:
            armed.burst, length = (self._line.now, 0, last), 0
        return length < MATCHES_IN_A_BURST

    def _report(self, armed: Armed, match: Match) -> None:
        if self._has_room(armed):
            self._log(armed, match)
        else:
            match.count += armed.unreported.count if armed.unreported else 0
            armed.unreported = msgspec.structs.replace(match, line=_cut(match.line or "", _LABEL_BYTES) or None)

    def _log(self, armed: Armed, match: Match) -> None:
        line, state = self._line, self._state
        if match is armed.unreported:
            armed.unreported = None
        if match.kind == "match" and (start := max(line.start, match.position - _CONTEXT_BYTES)) < match.position:
            before = Block(
                Chunk(start, line.read(start, match.position)), line.settings.encoding, line.settings.columns
            )
            is_cut = start > 0 and before.line_count > 1
            match.context = _cut("\n".join(before.lines[is_cut:][-_CONTEXT_LINES:]), _CONTEXT_BYTES) or None
        write_match(self._memory, line.ring.match_log_at, state.logged, match)
        state.logged += 1
        armed.burst = (armed.burst[0], armed.burst[1] + 1, state.logged)


def _cut(text: str, most_bytes: int) -> str:
    return text.encode()[:most_bytes].decode(errors="ignore")
