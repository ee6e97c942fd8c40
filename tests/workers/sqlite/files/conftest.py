from contextlib import closing

import apsw
import msgspec
import pytest

from keepline.protocol.errors import ToolError
from keepline.protocol.files import Export, Import
from keepline.protocol.messages import JobLimits
from keepline.protocol.paths import PathScope
from keepline.workers.jobs import Job
from keepline.workers.sqlite import handles
from keepline.workers.sqlite.files.handlers import HANDLERS


class Desk:
    """A folder with one database, and the two tools pointed at it."""

    def __init__(self, folder):
        self.folder = folder
        self.database = folder / "main.db"
        self.limits = JobLimits(paths=PathScope(str(folder)))

    def call(self, struct, job=None, **arguments):
        call = msgspec.convert({"db_path": "main.db", **arguments}, struct)
        return HANDLERS[struct](call, job or Job(self.limits))

    def load(self, content, name="in.csv", **arguments):
        if content is not None:
            (self.folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return self.call(Import, **{"file": name, "table": "t", **arguments})

    def read(self, content, name="in.csv", **arguments):
        """The names and the rows that an import gives."""
        result = self.load(content, name, if_exists="replace", **arguments)
        rows = self.sql("SELECT * FROM t")
        assert result.inserted == len(rows)
        return [column.name for column in result.columns], rows

    def export(self, name, **arguments):
        if not self.database.exists():
            self.database.touch()
        return self.call(Export, file=name, **arguments)

    def refusal(self, tool, *values, **arguments):
        with pytest.raises(ToolError) as caught:
            tool(*values, **arguments)
        return f"{caught.value.code}: {caught.value.message}"

    def sql(self, sql, *values):
        with closing(apsw.Connection(str(self.database))) as connection:
            return connection.execute(sql, values).fetchall()

    def files(self):
        return sorted(path.name for path in self.folder.iterdir() if not path.name.startswith("main.db"))


@pytest.fixture
def desk(tmp_path):
    yield Desk(tmp_path.resolve())
    handles.close_idle(0)
