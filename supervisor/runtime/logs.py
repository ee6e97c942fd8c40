"""Logging to stderr, from a thread: a client that never reads our stderr must not be able to stop the supervisor."""

import atexit
import contextlib
import logging
import os
import queue
import threading

import msgspec

from keepline.protocol.times import iso_time

_MAX_WAITING_LINES = 10_000
_VISIBLE = {code: f"\\x{code:02x}" for code in (*range(32), *range(127, 160))}


def printable(text: str) -> str:
    """With control characters spelled out, so that it can neither forge a line nor drive a terminal."""
    return text.translate(_VISIBLE)


class _Stderr(logging.Handler):
    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json
        self._lines: queue.Queue[bytes | threading.Event] = queue.Queue(_MAX_WAITING_LINES)
        threading.Thread(target=self._write_lines, daemon=True).start()

    def emit(self, record: logging.LogRecord) -> None:
        message = record.getMessage().encode(errors="replace").decode()
        fields = {"time": iso_time(record.created), "level": record.levelname.lower(), "message": message}
        trace = logging.Formatter().formatException(record.exc_info) if record.exc_info else ""
        if self._as_json:
            line = msgspec.json.encode(fields | ({"trace": trace} if trace else {}))
        else:
            line = f"{printable(' '.join(fields.values()))}\n{trace}".rstrip("\n").encode(errors="replace")
        with contextlib.suppress(queue.Full):
            self._lines.put_nowait(line + b"\n")

    def flush(self) -> None:
        with contextlib.suppress(queue.Full):
            self._lines.put_nowait(written := threading.Event())
            written.wait(0.5)

    def _write_lines(self) -> None:
        while True:
            if isinstance(line := self._lines.get(), threading.Event):
                line.set()
            else:
                with contextlib.suppress(OSError):
                    os.write(2, line)


def start_logging(level: str, log_format: str) -> None:
    logging.basicConfig(handlers=[_Stderr(log_format == "json")], level="DEBUG" if level == "debug" else "WARNING")
    logging.getLogger("keepline").setLevel(level.upper())
    atexit.register(flush_logs)


def flush_logs() -> None:
    for handler in logging.getLogger().handlers:
        handler.flush()
