"""Runs a script's PRAGMAs, and says so where one would come to nothing."""

from collections.abc import Sequence
from itertools import islice

import apsw

from keepline.protocol.errors import ToolError
from keepline.workers.sqlite import attachments
from keepline.workers.sqlite.pragmas import Pragma
from keepline.workers.sqlite.statements import Running
from keepline.workers.sqlite.writes.plan import Step
from keepline.workers.sqlite.writes.references import describe_violations
from keepline.workers.sqlite.writes.write import Write

_VIOLATIONS_READ = 1000
_LAYOUT = ("page_size", "auto_vacuum")


class Settings:
    def __init__(self, write: Write, steps: Sequence[Step]) -> None:
        self._write = write
        self._database = write.database
        self._connection = write.database.connection
        self._last_work = max((step.place for step in steps if not step.is_setting or step.is_permanent), default=-1)
        self._last_vacuum = max((step.place for step in steps if step.verb == "VACUUM"), default=-1)

    def run(self, step: Step, pragma: Pragma, gives_result: bool) -> Running | None:
        connection = self._connection
        if pragma.name == "foreign_key_check" and not gives_result:
            self._keep_violations(step, pragma)
            return None
        if pragma.only_reads:
            return Running(self._database, step.verb, pragma.sql, [])
        if pragma.name == "synchronous":
            self._note(pragma, "every write is on the disk before it is acknowledged")
            return None
        if pragma.name == "max_page_count" and self._database.disk.use:
            self._note(pragma, "this token's share of the disk sets it")
            return None
        if pragma.name not in self._known():
            self._note(pragma, "SQLite has no such PRAGMA")
        elif pragma.name == "foreign_keys":
            self._switch_foreign_keys(step, pragma)
            return None
        elif pragma.opens_schema:  # which is how a dump restores virtual tables
            connection.config(apsw.SQLITE_DBCONFIG_DEFENSIVE, 0)
        elif pragma.name == "journal_mode":
            self._change_journal_mode(pragma.sql)
            if (mode := connection.pragma("journal_mode", schema=pragma.schema)) != (pragma.value or "").lower():
                self._note(pragma, f"the journal mode stays {mode}")
        elif pragma.name in _LAYOUT:
            self._change_layout(step, pragma)
        elif not (pragma.is_permanent or pragma.is_transactional or pragma.value is None):
            self._note_if_last(step, pragma)
        return Running(self._database, step.verb, pragma.sql, [])

    def _known(self) -> list[str]:
        return [name for (name,) in self._connection.execute("PRAGMA pragma_list")]

    def _switch_foreign_keys(self, step: Step, pragma: Pragma) -> None:
        if bool(self._connection.pragma("foreign_keys")) != pragma.turns_off:
            return
        if step.place > self._last_work:
            if pragma.turns_off:
                self._note_if_last(step, pragma)
        elif step.is_late and pragma.turns_off:
            message = "PRAGMA foreign_keys does nothing inside a transaction; put it at the head of the script"
            raise ToolError("invalid_argument", message)
        else:  # unlike the PRAGMA, this works where the script's own transactions have been joined
            self._connection.config(apsw.SQLITE_DBCONFIG_ENABLE_FKEY, not pragma.turns_off)

    def _keep_violations(self, step: Step, pragma: Pragma) -> None:
        """Only the last statement's rows reach the caller."""
        if not (found := [*islice(Running(self._database, step.verb, pragma.sql, []).rows, _VIOLATIONS_READ)]):
            return
        self._database.finish_statement()
        violations = f"foreign_key_check found that {describe_violations(found)}"
        if not (self._write.is_open and self._write.capture.has_changes):
            self._write.notes.append(violations)
            return
        message = f"{violations}, so the transaction was undone; mend those rows in the script, or leave the check out"
        raise ToolError("constraint_failed", message, sqlite_code="SQLITE_CONSTRAINT_FOREIGNKEY")

    def _change_journal_mode(self, sql: str) -> None:
        self._database.handle.disconnect(writes=False)  # leaving WAL needs the file to itself
        self._database.execute_retrying(sql)

    def _change_layout(self, step: Step, pragma: Pragma) -> None:
        mode = self._connection.pragma("journal_mode")
        if self._connection.pragma("page_count") == 1:
            # A new file was given WAL, which fixed its page size and vacuum mode before the script could choose.
            self._change_journal_mode("PRAGMA journal_mode = DELETE")
            self._connection.execute(pragma.sql)
            attachments.vacuum(self._database, "VACUUM", [])
            self._database.execute_retrying(f"PRAGMA journal_mode = {mode}")
        elif pragma.name == "page_size" and mode == "wal":
            self._note(pragma, "a WAL file keeps its page size; set journal_mode = DELETE first, and VACUUM after")
        elif step.place > self._last_vacuum and (
            pragma.name == "page_size" or not self._connection.pragma(pragma.name)
        ):
            self._note(pragma, "a VACUUM must follow it in the same script")

    def _note_if_last(self, step: Step, pragma: Pragma) -> None:
        if step.place > self._last_work and (self._last_work < 0 or pragma.name == "foreign_keys"):
            self._note(pragma, "it lasts only for this call, so put it at the head of the script that needs it")

    def _note(self, pragma: Pragma, reason: str) -> None:
        if (note := f"PRAGMA {pragma.name[:60]} has no effect: {reason}") not in self._write.notes:
            self._write.notes.append(note)
