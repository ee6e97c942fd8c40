"""The worker as a process, spoken to through its pipe."""

import contextlib
import json
import socket
import subprocess
import sys

import msgspec
import pytest

from keepline.protocol.frames import FrameReader, frame
from keepline.protocol.messages import Cancel, Committing, Failure, FromWorker, JobLimits, Progress, Reply, Request

FOREVER = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT count(*) FROM n"
MAIN = """
from keepline.workers.pipe import Pipe
from keepline.workers.sqlite.worker import main
main(Pipe(0), [])
"""


class Worker:
    def __init__(self, stack, path):
        self.socket, theirs = socket.socketpair()
        with theirs:
            self.process = stack.enter_context(subprocess.Popen([sys.executable, "-c", MAIN], stdin=theirs))
        stack.callback(self.process.kill)
        stack.enter_context(self.socket)
        self.path = path
        self.messages = self._messages()

    def _messages(self):
        reader = FrameReader()
        while data := self.socket.recv(1 << 16):
            yield from (msgspec.json.decode(body, type=FromWorker) for body in reader.feed(data))

    def start(self, tool, limits=None, **arguments):
        encoded = msgspec.Raw(json.dumps({"db_path": str(self.path), **arguments}))
        self.socket.sendall(frame(Request(1, tool, encoded, JobLimits(**limits or {}))))

    def answer(self):
        return next(message for message in self.messages if not isinstance(message, Progress | Committing))

    def call(self, tool, limits=None, **arguments):
        self.start(tool, limits, **arguments)
        return self.answer()


@pytest.fixture
def start_worker(db):
    with contextlib.ExitStack() as stack:
        yield lambda: Worker(stack, db.path)


def test_a_long_write_reports_progress_and_is_undone_when_cancelled(users, start_worker):
    worker = start_worker()
    worker.start("Execute", sql=f"DELETE FROM users; {FOREVER}")
    assert isinstance(next(worker.messages), Progress)
    worker.socket.sendall(frame(Cancel(1)))
    assert isinstance(worker.answer(), Failure)
    assert users("Delete", table="users", all_rows=True)["changes"] == 3


def test_a_kill_keeps_what_was_acknowledged_and_nothing_else(users, start_worker):
    worker = start_worker()
    assert isinstance(worker.call("Delete", {"more_writes": True}, table="users", where="id = 3"), Reply)
    worker.start("Execute", sql=f"DELETE FROM users; {FOREVER}")
    assert isinstance(next(worker.messages), Progress)
    worker.process.kill()
    assert users.rows("SELECT count(*), (SELECT * FROM pragma_integrity_check) FROM users") == [[2, "ok"]]


def test_rows_that_outgrow_the_workers_memory_cost_one_call(start_worker):
    worker = start_worker()
    sql = """WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n)
             SELECT zeroblob(iif(i < 200, 0, 8000000)) FROM n"""
    assert worker.call("Query", {"memory_bytes": 32 << 20, "result_bytes": 1 << 20}, sql=sql).code == "limit_exceeded"
    assert isinstance(worker.call("Query", sql="SELECT 1"), Reply)


def test_of_workers_that_race_to_create_a_file_one_does_and_all_succeed(tmp_path, start_worker):
    calls = [("Execute", "CREATE TABLE t(x)"), ("Query", "SELECT * FROM sqlite_master"), ("Query", "SELECT 1")]
    workers = [start_worker() for _ in calls]
    for number in range(30):
        for worker, (tool, sql) in zip(workers, calls, strict=True):
            worker.start(tool, sql=sql, db_path=str(tmp_path / f"{number}.db"))
        results = [json.loads(bytes(worker.answer().result)) for worker in workers]
        assert sum("db_created" in result for result in results) == 1
        assert (tmp_path / f"{number}.db").read_bytes()[18] == 2  # WAL
