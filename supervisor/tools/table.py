"""The tool table. The schemas, the validation and the reference page all come from its rows."""

from collections.abc import Awaitable, Callable
from typing import Any, Literal, NamedTuple

from keepline.protocol import dialogue, files, fleet, sqlite, status, telnet, text
from keepline.protocol.errors import suggest
from keepline.protocol.fields import Arguments, Result
from keepline.supervisor.fleet.tools import fleet_run, fleet_stop
from keepline.supervisor.tools.call import Call
from keepline.supervisor.tools.connecting import connect, list_devices
from keepline.supervisor.tools.databases import read_database, write_database
from keepline.supervisor.tools.history import history
from keepline.supervisor.tools.reading import read
from keepline.supervisor.tools.sessions import disconnect, list_sessions
from keepline.supervisor.tools.status import cancel_query, server_status
from keepline.supervisor.tools.typing_in import run, send

# reads: changes nothing. adds: changes, but loses nothing. ends: destroys, the same however often. alters: the rest.
Effect = Literal["reads", "adds", "ends", "alters"]


class Tool(NamedTuple):
    name: str
    title: str
    effect: Effect
    arguments: type[Arguments]
    result: type[Result]
    function: Callable[[Call, Any], Awaitable[object]]

    @property
    def is_read_only(self) -> bool:
        return self.effect == "reads"


# fmt: off
_ROWS = [
    Tool("telnet_connect", "Open a Telnet session", "adds", telnet.Connect, telnet.ConnectResult, connect),
    Tool("telnet_run", "Run a command", "alters", dialogue.Run, dialogue.RunResult, run),
    Tool("telnet_send", "Type without waiting", "alters", telnet.Send, telnet.SendResult, send),
    Tool("telnet_read", "Read the buffer", "adds", telnet.Read, telnet.ReadResult, read),
    Tool("telnet_history", "Search a session's history", "reads", text.History, text.HistoryResult, history),
    Tool("telnet_disconnect", "Close a session", "ends", telnet.Disconnect, telnet.DisconnectResult, disconnect),
    Tool("telnet_list", "List sessions", "reads", telnet.ListSessions, telnet.ListSessionsResult, list_sessions),
    Tool("telnet_devices", "List the inventory", "reads", telnet.ListDevices, telnet.ListDevicesResult, list_devices),
    Tool("fleet_run", "Run commands on many devices", "alters", fleet.FleetRun, fleet.FleetResult, fleet_run),
    Tool("fleet_stop", "Stop a fleet run", "ends", fleet.FleetStop, fleet.FleetStopResult, fleet_stop),
    Tool("sqlite_query", "Query a database", "reads", sqlite.Query, sqlite.QueryResult, read_database),
    Tool("sqlite_execute", "Execute SQL", "alters", sqlite.Execute, sqlite.ExecuteResult, write_database),
    Tool("sqlite_transaction", "Run a transaction", "alters", sqlite.Transaction, sqlite.TransactionResult, write_database),  # noqa: E501
    Tool("sqlite_create_table", "Create a table", "adds", sqlite.CreateTable, sqlite.CreateTableResult, write_database),
    Tool("sqlite_insert", "Insert rows", "alters", sqlite.Insert, sqlite.InsertResult, write_database),
    Tool("sqlite_update", "Update rows", "alters", sqlite.Update, sqlite.UpdateResult, write_database),
    Tool("sqlite_delete", "Delete rows", "alters", sqlite.Delete, sqlite.DeleteResult, write_database),
    Tool("sqlite_list_tables", "List tables", "reads", sqlite.ListTables, sqlite.ListTablesResult, read_database),
    Tool("sqlite_describe_table", "Describe a table", "reads", sqlite.DescribeTable, sqlite.DescribeTableResult, read_database),  # noqa: E501
    Tool("sqlite_meta", "Run a dot command", "reads", sqlite.MetaCommand, sqlite.MetaCommandResult, read_database),
    Tool("sqlite_import", "Import a file", "alters", files.Import, files.ImportResult, write_database),
    Tool("sqlite_export", "Export to a file", "ends", files.Export, files.ExportResult, read_database),
    Tool("sqlite_cancel", "Stop a running query", "alters", status.CancelQuery, status.CancelQueryResult, cancel_query),
    Tool("server_status", "Show the server's state", "reads", status.Status, status.StatusResult, server_status),
]
# fmt: on

TOOLS = {tool.name: tool for tool in _ROWS}


def no_such_tool(name: str) -> str:
    return f'there is no tool "{name[:100]}"' + (suggest(name, TOOLS) or f"; the tools are {', '.join(TOOLS)}")
