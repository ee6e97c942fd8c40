"""Gets a write into the undo log. A write for which that fails still goes ahead, and says why it cannot be undone."""

import contextlib
import time
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import apsw
import msgspec

from keepline.protocol.sqlite import WriteCall
from keepline.protocol.times import iso_time
from keepline.protocol.writes import PastWrite, UndoBounds
from keepline.workers.sqlite.connections import Database
from keepline.workers.sqlite.handles import Handle
from keepline.workers.sqlite.rawtext import readable
from keepline.workers.sqlite.writes.catalog import Catalog
from keepline.workers.sqlite.writes.conflicts import later_work
from keepline.workers.sqlite.writes.difference import Difference, too_large
from keepline.workers.sqlite.writes.effects import Effects
from keepline.workers.sqlite.writes.record import Chunk, NotUndoable, Record
from keepline.workers.sqlite.writes.sweeping import sweep
from keepline.workers.sqlite.writes.undo_log import UndoLog, path_of

_SWEEPS_TO_FILL = 64  # each time that a log grows by such a part of `max_bytes`, all are swept
_PART_OF_A_SHARE = 4
_LISTED_TABLES = 20

_encode = msgspec.msgpack.Encoder().encode


@dataclass
class _Kept:
    """What is worth keeping for as long as a file stays open."""

    catalog: Catalog | None = None
    log: UndoLog | None = None


_kept = weakref.WeakKeyDictionary[Handle, _Kept]()


class Recorder:
    def __init__(self, database: Database, call: WriteCall) -> None:
        self.undo_id: str | None = None
        self.not_undoable: str | None = None
        self._database = database
        self._limits = database.job.limits.undo
        self._undoes: str | None = getattr(call, "undo_id", None)
        self._kept = _kept.get(database.handle) or _kept.setdefault(database.handle, _Kept())
        self.is_on = bool(self._limits and self._limits.bounds.max_age_s)
        self._reason = None if self.is_on else "undo is turned off"
        self._numbers: list[int] = []  # of this call's entries
        self._prepared: list[tuple[int, str]] = []  # the entries of the open transaction
        self._size = self._size_before = 0  # of the record, and of the log
        self.room = self._limits.bounds.write_bytes if self._limits and not self._reason else 0
        if use := database.disk.use:
            self.room = min(self.room, use.budget(use.undo, _PART_OF_A_SHARE) // 2)

    @property
    def catalog(self) -> Catalog | None:
        return self._kept.catalog

    @property
    def inode(self) -> int:
        return self._database.handle.stamp[1]

    @property
    def log(self) -> UndoLog:
        """Raises `NotUndoable`."""
        if self._reason or not self._limits:
            raise NotUndoable(self._reason)
        if not self._kept.log:
            self._kept.log = UndoLog.of(self._database.path, self._limits.bounds)
            weakref.finalize(self._database.handle, self._kept.log.close)
        return self._kept.log

    def begin(self, catalog: Catalog) -> None:
        """Call it with the write lock, before anything has changed."""
        self._kept.catalog = catalog
        if self._reason:
            return
        with self._noting_failure():
            if not catalog.version:  # a new file has taken the path
                self.log.trim(0, 0)
            for entry in self.log.in_doubt():
                chunks = self.log.chunks(entry.number)
                if any(later_work(self._database.connection, catalog, entry.record, chunks, is_exact=True)):
                    self.log.remove([entry.number])
                else:
                    self.log.mark_committed([(entry.number, entry.undo_id)])
            self._size_before = self.log.size()
        self._database.keep_changes_in_memory(2 * self.room)

    def prepare(self, difference: Difference, effects: Effects, *, is_dry: bool) -> None:
        def save(keep: Callable[[bytes], None]) -> Record:
            def keep_within_room(chunk: Chunk) -> None:
                self._database.job.check()
                self._database.job.progress("saving what is needed to undo it")
                data = _encode(chunk)
                self._size += len(data)
                if self._size > self.room:
                    raise too_large(self.room)
                keep(data)

            return difference.save(keep_within_room, self.room)

        with self._noting_failure():
            log = self.log
            assert self._limits
            if is_dry:
                _encode(save(lambda _: None))
                return
            past = PastWrite(
                self.undo_id or "",
                iso_time(time.time()),
                self._limits.owner,
                self._limits.tool,
                self._limits.text,
                [*effects.by_table().values()][:_LISTED_TABLES],
                effects.dropped_names()[:_LISTED_TABLES],
                self._undoes,
            )
            self._prepared = [log.add(save, past, self._limits.owner, self.inode)]
        if self._reason and self._limits:
            self.cannot_undo(self._reason)

    def hosting(self) -> contextlib.AbstractContextManager[None]:
        """The records of the calls that share a transaction share a sync too."""
        return self.log.adding() if self.is_on else contextlib.nullcontext()

    def leave_to(self, host: "Recorder") -> None:
        """In place of `committed`."""
        prepared, self._prepared = self._prepared, []
        self.undo_id = prepared[0][1] if prepared else None
        host._prepared += prepared
        host._size += self._size

    def cannot_undo(self, reason: str) -> None:
        self.not_undoable = self.not_undoable or readable(reason)

    def committed(self) -> None:
        """Nothing may fail from here on."""
        prepared, self._prepared = self._prepared, []
        if not (log := self._kept.log) or not self._limits:
            return
        with contextlib.suppress(apsw.Error, OSError):
            if prepared:
                self.undo_id = prepared[0][1]
                self._numbers += [number for number, _ in prepared]
                log.mark_committed(prepared)
                self._sweep_if_due(self._limits.bounds, log.size())
            elif self._reason and self.undo_id:  # half a script cannot be undone
                self.undo_id = None
                log.remove(self._numbers)

    def _sweep_if_due(self, bounds: UndoBounds, size: int) -> None:
        if size // (step := bounds.max_bytes // _SWEEPS_TO_FILL) > self._size_before // step:
            sweep(bounds)
        if (use := self._database.disk.use) and (share := self._database.job.limits.disk):
            budget = use.budget(use.undo, _PART_OF_A_SHARE)
            if use.undo + size - self._size_before > budget:  # to half of it, so that the next writes need no sweep
                sweep(msgspec.structs.replace(bounds, folder=share.undo, max_bytes=budget // 2 + self._size))

    def discard_uncommitted(self) -> None:
        """Where the transaction is still open. Otherwise the next write settles it."""
        prepared, self._prepared = self._prepared, []
        if prepared and self._kept.log and self._database.connection.in_transaction:
            with contextlib.suppress(apsw.Error):
                self._kept.log.remove([number for number, _ in prepared])

    @contextlib.contextmanager
    def _noting_failure(self) -> Iterator[None]:
        try:
            yield
        except NotUndoable as reason:
            self._reason = str(reason)
        except apsw.InterruptError:
            raise
        except (MemoryError, apsw.NoMemError):
            self._reason = str(too_large(self.room))
        except UnicodeEncodeError:
            self._reason = "the schema holds text that is not UTF-8"
        except (apsw.Error, OSError, msgspec.DecodeError) as error:
            assert self._limits
            path = path_of(self._database.path, self._limits.bounds)
            self._reason = f"its record could not be kept in {path} ({error}); free some space, or remove that file"
        if self._reason and not self._database.connection.in_transaction:  # SQLite gave it up, for lack of memory
            raise MemoryError
