"""What keeping undo records costs: the same work through two real servers, one of which has undo turned off."""

import contextlib
import functools
import itertools
import statistics
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from bench.client import Client, keepline
from bench.files import write_orders
from bench.timing import check, interleaved

ROWS = 1_000_000


def measure() -> dict[str, float]:
    figures = {}
    with tempfile.TemporaryDirectory(prefix="keepline-") as folder, contextlib.ExitStack() as stack:
        clients = {
            "on": stack.enter_context(keepline()),
            "off": stack.enter_context(keepline("[undo]\nenabled = false")),
        }
        write_orders(source := Path(folder, "orders.csv"), ROWS)
        numbers = itertools.count()

        def write(name: str, client: Client, tool: str, arguments: Callable[[], dict[str, Any]]) -> Callable[[], None]:
            result = client.call(tool, db_path=f"{folder}/{name}.db", timeout_s=600, **arguments())
            return lambda: check(result["effects"] and ("undo_id" in result) == (name == "on"), "the undo id")

        def compare(work: str, tool: str, arguments: Callable[[], dict[str, Any]], rounds: int, each: int) -> None:
            works = {name: functools.partial(write, name, client, tool, arguments) for name, client in clients.items()}
            times = {name: statistics.median(ms) for name, ms in interleaved(works, rounds=rounds, each=each).items()}
            figures.update({f"{work}_{name}_ms": ms for name, ms in times.items()})
            figures[f"{work}_ratio"] = times["on"] / times["off"]

        compare("import", "sqlite_import", lambda: {"file": str(source), "table": f"t{next(numbers)}"}, 5, 1)
        table = {name: f"t{number}" for number, name in enumerate(clients)}
        for name, client in clients.items():
            client.call("sqlite_execute", db_path=f"{folder}/{name}.db", sql=f"ALTER TABLE {table[name]} RENAME TO t")
        one, many = "UPDATE t SET quantity = ?1 WHERE rowid = ?1", "UPDATE t SET quantity = ? WHERE rowid <= 100000"
        compare("one_row", "sqlite_execute", lambda: {"sql": one, "params": [next(numbers) + 100]}, 10, 100)
        compare("many_rows", "sqlite_execute", lambda: {"sql": many, "params": [next(numbers)]}, 5, 1)
    return figures
