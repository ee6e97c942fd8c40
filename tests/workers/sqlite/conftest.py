import json
import subprocess

import msgspec
import pytest

from keepline.protocol.errors import ToolError
from keepline.protocol.messages import JobLimits
from keepline.protocol.paths import PathScope
from keepline.protocol.writes import UndoBounds, UndoLimits
from keepline.workers.jobs import Job
from keepline.workers.pipe import encoded
from keepline.workers.sqlite import handles
from keepline.workers.sqlite.worker import HANDLERS

STRUCTS = {struct.__name__: struct for struct in HANDLERS}


class Tools:
    """The handlers, called with JSON as a worker calls them, on one file."""

    def __init__(self, folder):
        self.path = folder / "test.db"
        self.limits = {"paths": PathScope(str(folder))}

    def keep_undo(self, folder, owner="local", sees_all=True, max_age_s=3600, max_bytes=1 << 30, write_bytes=1 << 20):
        bounds = UndoBounds(str(folder), max_age_s, max_bytes, write_bytes)
        self.limits["undo"] = UndoLimits(bounds, owner, sees_all, "a tool", "its text")

    def __call__(self, tool, /, limits=None, job_type=Job, **arguments):
        call = msgspec.json.decode(json.dumps({"db_path": self.path.name, **arguments}), type=STRUCTS[tool])
        job = job_type(JobLimits(timeout_s=call.timeout_s, **self.limits | (limits or {})))
        return json.loads(bytes(encoded(HANDLERS[type(call)](call, job))).decode())

    def error(self, tool, /, **arguments):
        with pytest.raises(ToolError) as caught:
            self(tool, **arguments)
        return caught.value.as_object()

    def run(self, sql, **arguments):
        return self("Execute", sql=sql, **arguments)

    def rows(self, sql, *params):
        return self("Query", sql=sql, params=params)["rows"]

    def shell(self, script, path=None):
        script = script.encode() if isinstance(script, str) else script
        command = ["sqlite3", "-bail", path or self.path]
        return subprocess.run(command, input=script, capture_output=True, check=True).stdout.decode()


@pytest.fixture
def db(tmp_path):
    yield Tools(tmp_path)
    handles.close_idle(idle_s=0)


@pytest.fixture
def users(db):
    db.run("""CREATE TABLE users(id INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE, age INTEGER);
              CREATE TABLE posts(user REFERENCES users ON DELETE CASCADE, body);
              INSERT INTO users(name, age) VALUES ('a', 30), ('b', 40), ('c', NULL);
              INSERT INTO posts VALUES (1, 'x'), (1, 'y')""")
    return db
