"""Import and export of a large CSV file through the real server, against `sqlite-utils insert --csv`.

python -m bench.files [--rows N] [--scale 10]
"""

import argparse
import contextlib
import random
import sqlite3
import subprocess
import tempfile
import time
from pathlib import Path

from bench.client import keepline
from bench.memory import children_of, peak_memory
from bench.peers import python_peer
from bench.timing import check


def write_orders(path: Path, rows: int) -> None:
    """Integers, reals, codes, dates, quoted and Korean text, and empty cells."""
    pick = random.Random(1)
    cities = ["Seoul", '"Zürich, CH"', "São Paulo", "서울", "Lagos"]
    tails = [
        f"Customer {pick.randrange(10**6)},{pick.choice(cities)},{pick.randrange(10**5):05},{pick.random() * 1000:.2f},"
        f"{pick.randrange(50) or ''},2024-{pick.randrange(1, 13):02}-{pick.randrange(1, 29):02}\n"
        for _ in range(10_007)
    ]
    with path.open("w", encoding="utf-8") as file:
        file.write("id,name,city,zip,price,quantity,day\n")
        file.writelines(f"{number},{tails[number % len(tails)]}" for number in range(rows))


def timed_call(tool: str, counted: str, rows: int, **arguments: str) -> tuple[float, float]:
    """Seconds, and the worker's peak resident megabytes. A new server each time, since a peak never falls."""
    with keepline() as client:
        spawner = client.call("server_status")["spawner_pid"]
        with peak_memory(lambda: children_of(spawner)) as peaks:
            start = time.perf_counter()
            result = client.call(tool, table="orders", timeout_s=3600, **arguments)
            seconds = time.perf_counter() - start
    if result[counted] != rows:
        raise RuntimeError(f"{tool} handled {result[counted]} of {rows} rows")
    return seconds, max(peaks.values())


def check_orders(database: str, rows: int) -> None:
    with contextlib.closing(sqlite3.connect(database)) as stored:
        found = stored.execute("SELECT count(*), sum(id) FROM orders").fetchone()
    check(found == (rows, rows * (rows - 1) // 2), "the imported rows")


def peer_seconds(folder: Path, source: Path) -> float:
    program = python_peer("sqlite-utils-4.4", "sqlite-utils==4.4") / "sqlite-utils"
    start = time.perf_counter()
    subprocess.run(
        [program, "insert", folder / "peer.db", "orders", source, "--csv", "--silent", "--batch-size=100000"],
        check=True,
    )
    return time.perf_counter() - start


def measure_size(rows: int, with_peer: bool) -> dict[str, float]:
    with tempfile.TemporaryDirectory(prefix="keepline-") as name:
        source, database = Path(name, "in.csv"), f"{name}/orders.db"
        write_orders(source, rows)
        import_s, import_mb = timed_call("sqlite_import", "inserted", rows, db_path=database, file=str(source))
        check_orders(database, rows)
        export_s, export_mb = timed_call("sqlite_export", "rows", rows, db_path=database, file=f"{name}/out.csv")
        with open(f"{name}/out.csv", "rb") as exported:
            check(sum(1 for _ in exported) == rows + 1, "the exported lines")
        figures = {"import_s": import_s, "import_peak_mb": import_mb, "export_s": export_s, "export_peak_mb": export_mb}
        if with_peer:
            figures["sqlite_utils_s"] = peer_seconds(Path(name), source)
            check_orders(f"{name}/peer.db", rows)
            figures["import_speedup"] = figures["sqlite_utils_s"] / import_s
    return figures


def measure(rows: int = 1_000_000, scale: int = 10) -> dict[str, float]:
    figures = measure_size(rows, with_peer=True)
    if scale > 1:
        figures |= {f"large_{name}": value for name, value in measure_size(rows * scale, with_peer=False).items()}
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--scale", type=int, default=10, help="how many times larger the second file is; 1 for none")
    for name, value in measure(**vars(parser.parse_args())).items():
        print(f"{name:24}{value:10.2f}")


if __name__ == "__main__":
    main()
