"""The console's list of databases, which any role that may browse one is given."""

import msgspec

from keepline.protocol.catalogue import TOOLS
from keepline.protocol.finding import ListDatabases
from keepline.supervisor.console.page import Page
from keepline.supervisor.tools.finding import list_databases
from keepline.supervisor.tools.pipeline import guarded


async def find_databases(page: Page, request: ListDatabases) -> msgspec.Raw:
    async with guarded(call := page.new_call(), TOOLS["sqlite_list_tables"], "console_databases"):
        return await list_databases(call, request, only_roots=True)
