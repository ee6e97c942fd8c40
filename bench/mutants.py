"""Measures how much the dialogue's tests notice: `python -m bench.mutants [--count N] [--seed S]`.

A mutant is one small change to one condition, made in a temporary copy of the project. It survives if the tests pass.
"""

import argparse
import ast
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

_ROOT = Path(__file__).parent.parent
_PACKAGES = ("supervisor", "workers", "protocol")
_SOURCE, _TESTS = "workers/telnet/dialogue", "tests/workers/telnet/dialogue"
_PAIRS = ((ast.Eq, ast.NotEq), (ast.Lt, ast.GtE), (ast.Gt, ast.LtE), (ast.Is, ast.IsNot), (ast.In, ast.NotIn))
_OPPOSITES = {one: other for pair in (*_PAIRS, (ast.And, ast.Or)) for one, other in (pair, pair[::-1])}
_SLOWDOWN = 3  # a mutant that takes this many times as long as the original is taken to hang


class Mutant(NamedTuple):
    file: Path  # from the project's root
    old: ast.expr
    new: ast.expr

    def __str__(self) -> str:
        return f"{self.file}:{self.old.lineno}: {ast.unparse(self.old)}  ->  {ast.unparse(self.new)}"

    def applied_to(self, source: bytes) -> bytes:
        lines, old = source.splitlines(keepends=True), self.old
        before = b"".join(lines[: old.lineno - 1]) + lines[old.lineno - 1][: old.col_offset]
        after = lines[old.end_lineno - 1][old.end_col_offset :] + b"".join(lines[old.end_lineno :])
        return before + f"({ast.unparse(self.new)})".encode() + after


def changes_of(node: ast.AST) -> Iterator[ast.expr]:
    match node:
        case ast.Compare(left, operators, comparators):
            for at, operator in enumerate(operators):
                yield ast.Compare(
                    left, [*operators[:at], _OPPOSITES[type(operator)](), *operators[at + 1 :]], comparators
                )
        case ast.BoolOp(operator, operands):
            yield ast.BoolOp(_OPPOSITES[type(operator)](), operands)
            for at in range(len(operands)):
                rest = operands[:at] + operands[at + 1 :]
                yield ast.BoolOp(operator, rest) if len(rest) > 1 else rest[0]
        case ast.UnaryOp(ast.Not(), operand):
            yield operand


def mutants_in(project: Path) -> list[Mutant]:
    return [
        Mutant(path.relative_to(project), node, changed)
        for path in sorted((project / _SOURCE).glob("*.py"))
        for node in ast.walk(ast.parse(path.read_bytes()))
        for changed in changes_of(node)
    ]


def copy_project(copy: Path) -> None:
    for folder in (*_PACKAGES, "tests", "bench"):
        shutil.copytree(_ROOT / folder, copy / folder, ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copy(_ROOT / "pyproject.toml", copy)
    (copy / "keepline").mkdir()
    for package in _PACKAGES:
        (copy / "keepline" / package).symlink_to(copy / package)


def run_tests(copy: Path, limit_s: float | None = None) -> tuple[int | None, str]:
    """Gives pytest's exit code, which is None if time ran out, and its output."""
    # Cached bytecode is matched to its source by size and whole seconds, which two mutants can share.
    environment = os.environ | {"PYTHONPATH": str(copy), "PYTHONDONTWRITEBYTECODE": "1"}
    command = [sys.executable, "-m", "pytest", "-x", "-q", _TESTS]
    with subprocess.Popen(
        command, cwd=copy, env=environment, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, process_group=0
    ) as tests:
        try:
            output, _ = tests.communicate(timeout=limit_s)
        except subprocess.TimeoutExpired:
            return None, ""
        finally:
            if tests.returncode is None:
                os.killpg(tests.pid, signal.SIGKILL)
    return tests.returncode, output


def run_tests_with(copy: Path, file: Path, source: bytes, limit_s: float | None = None) -> tuple[int | None, str]:
    original = (copy / file).read_bytes()
    (copy / file).write_bytes(source)
    try:
        return run_tests(copy, limit_s)
    finally:
        (copy / file).write_bytes(original)


def check_copy(copy: Path) -> float:
    """Makes sure that the tests import the copy and pass on it. Gives the seconds that they take."""
    _, output = run_tests_with(copy, Path(_SOURCE, "__init__.py"), b"raise ImportError('the copy was imported')")
    if "ImportError: the copy was imported" not in output:
        sys.exit(f"{output}\nThe tests do not import the copy, so no mutant would be tried.")
    began = time.monotonic()
    code, output = run_tests(copy)
    if code != 0:
        sys.exit(f"{output}\nThe tests fail with no mutant. Make them pass first.")
    return time.monotonic() - began


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.mutants", description=__doc__)
    parser.add_argument("--count", type=int, default=20, help="how many mutants to try (default: 20)")
    parser.add_argument("--seed", type=int, default=0, help="chooses the sample (default: 0)")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="keepline-mutants-") as folder:
        copy_project(copy := Path(folder))
        mutants = mutants_in(copy)
        if not 1 <= arguments.count <= len(mutants):
            parser.error(f"--count must be from 1 to {len(mutants)}, the number of possible changes")
        limit_s = _SLOWDOWN * check_copy(copy)
        codes = []
        for mutant in random.Random(arguments.seed).sample(mutants, arguments.count):
            code, _ = run_tests_with(copy, mutant.file, mutant.applied_to((copy / mutant.file).read_bytes()), limit_s)
            codes.append(code)
            if code == 0:
                print(f"survived  {mutant}", flush=True)
    print(
        f"{len(codes) - codes.count(0)} of {len(codes)} mutants were caught, {codes.count(None)} of them by the time"
        f" limit; {codes.count(0)} survived (seed {arguments.seed}, {len(mutants)} possible)"
    )


if __name__ == "__main__":
    main()
