"""What rotation removes goes to one archive, where a record is pushed out only by its owner's later ones of its kind.

Changes and all other calls each have a budget, which is shared evenly among the owners that need it.
"""

import contextlib
import fcntl
import os
import shutil
import threading
import time
from collections import Counter
from collections.abc import Iterator
from typing import BinaryIO

import msgspec

from keepline.protocol.catalogue import TOOLS
from keepline.supervisor.config.keys import AuditKeys
from keepline.supervisor.runtime.events import log
from keepline.supervisor.runtime.folders import StateFolder

_LINES_BETWEEN_PAUSES = 200
_QUICKLY_REWRITTEN_BYTES = 8 << 20
_BLOCK_BYTES = 128 << 10

_Holder = tuple[bool, str]  # whether its records are changes, and their owner


class _Head(msgspec.Struct):
    version: int
    owner: str
    tool: str
    decision: str
    change: bool = False


_decode_head = msgspec.json.Decoder(_Head).decode


class Archive:
    def __init__(self, state: StateFolder, keys: AuditKeys) -> None:
        self.path = f"{state.path}/audit-archive.jsonl"
        self.incoming = f"{state.path}/audit-rotated.jsonl"
        rotating_bytes = keys.max_bytes * (keys.keep_files + 1)
        self._budgets = {True: rotating_bytes, False: rotating_bytes // 4}
        self._most_bytes = rotating_bytes * 3 // 2  # over the budgets, so that it is seldom rewritten

    def take(self, path: str) -> None:
        """Moves a file in. Only a file that comes before the last one has been absorbed has to wait."""
        self.absorb()
        os.replace(path, self.incoming)
        with contextlib.suppress(RuntimeError):  # with no thread to be had, the next rotation does it
            threading.Thread(target=self._absorb_or_log, daemon=True).start()

    def is_long_at_work(self) -> bool:
        try:
            with open(self.incoming, "rb") as incoming:
                if os.path.getsize(self.path) > _QUICKLY_REWRITTEN_BYTES:
                    fcntl.flock(incoming, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return False

    def absorb(self) -> None:
        """A server may die at any point of this, and the next goes on from there."""
        try:
            incoming = open(self.incoming, "rb")  # noqa: SIM115
        except FileNotFoundError:
            return
        with incoming:
            fcntl.flock(incoming, fcntl.LOCK_EX)
            if not os.fstat(incoming.fileno()).st_nlink:
                return
            with open(self.path, "a+b", opener=privately) as archive:
                _append_the_rest(incoming, archive)
                if archive.tell() > self._most_bytes:
                    self._thin(archive)
            os.unlink(self.incoming)

    def _absorb_or_log(self) -> None:
        try:
            self.absorb()
        except OSError as error:
            log.warning("%s waits for the next rotation: %s", self.incoming, error)

    def _thin(self, archive: BinaryIO) -> None:
        sizes = Counter[_Holder]()
        for holder, line in _records(archive):
            sizes[holder] += len(line)
        shares = {
            kind: _even_share([size for holder, size in sizes.items() if holder[0] == kind], budget)
            for kind, budget in self._budgets.items()
        }
        try:
            with open(f"{self.path}.new", "wb", opener=privately) as draft:
                for holder, line in _records(archive):
                    if sizes[holder] <= shares[holder[0]]:
                        draft.write(line)
                    sizes[holder] -= len(line)
                draft.flush()
                os.fsync(draft.fileno())
            os.replace(draft.name, self.path)
        finally:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(f"{self.path}.new")


def privately(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def lines_backwards(file: BinaryIO, end: int) -> Iterator[tuple[int, bytes]]:
    """Each with the offset of its end."""
    size = _BLOCK_BYTES
    while end > 0:
        begin = max(0, end - size)
        if len(block := os.pread(file.fileno(), end - begin, begin)) < end - begin:
            return
        whole_lines = block.partition(b"\n")[2] if begin else block
        size = _BLOCK_BYTES if whole_lines else size * 4
        for line in reversed(whole_lines.splitlines(keepends=True)):
            yield end, line
            end -= len(line)


def unhurried(file: BinaryIO) -> Iterator[bytes]:
    """Its lines, with pauses in which the event loop gets the interpreter."""
    file.seek(0)
    for number, line in enumerate(file, 1):
        if not number % _LINES_BETWEEN_PAUSES:
            time.sleep(1e-5)
        yield line


def _append_the_rest(incoming: BinaryIO, archive: BinaryIO) -> None:
    """The archive's last whole line says how far an earlier try got."""
    lines = lines_backwards(archive, archive.seek(0, os.SEEK_END))
    end, last = next((found for found in lines if found[1].endswith(b"}\n")), (0, b""))
    archive.truncate(end)
    if last not in unhurried(incoming):
        incoming.seek(0)
    shutil.copyfileobj(incoming, archive)
    archive.flush()
    os.fsync(archive.fileno())
    archive.seek(0, os.SEEK_END)


def _records(file: BinaryIO) -> Iterator[tuple[_Holder, bytes]]:
    for line in unhurried(file):
        try:
            head = _decode_head(line)
        except ValueError:
            continue
        if head.version == 1 and head.tool in TOOLS:
            head.change = head.decision in ("allowed", "confirmed") and TOOLS[head.tool].effect != "reads"
            head.change &= head.tool != "telnet_read"
        yield (head.change, head.owner), line


def _even_share(sizes: list[int], budget: int) -> int:
    """The most that any one may keep. What the small ones leave goes to the large."""
    for number, size in enumerate(sorted(sizes)):
        if size > (share := budget // (len(sizes) - number)):
            return share
        budget -= size
    return max(sizes, default=0)
