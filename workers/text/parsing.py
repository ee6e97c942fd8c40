"""A command's output as rows: as it is if JSON, else through TextFSM. A failure is part of the result."""

import os
import re
from functools import lru_cache
from typing import Any

from keepline.protocol.errors import ToolError
from keepline.protocol.text import Parse, Parsed
from keepline.workers.jobs import Job
from keepline.workers.patterns import PATTERN_LIMIT_S, bounded
from keepline.workers.text.json_output import UnfitJson, json_rows
from keepline.workers.text.templates import TemplateError, find_templates, version_of

Rows = list[dict[str, Any]]

# Far slower than any sound template, so that only a runaway meets the limit.
_SLOWEST_CHARACTERS_PER_S = 20_000
_QUOTED = 300


def parse_output(request: Parse, job: Job) -> Parsed:
    import textfsm  # noqa: F401 - here, so that the time limit below cannot interrupt the import

    try:
        if (rows := json_rows(request.output)) is not None:
            return Parsed(rows)
    except UnfitJson as error:
        return _failure(f"the output is JSON, but {error}; read it from output")
    limit_s = min(2 * PATTERN_LIMIT_S + len(request.output) / _SLOWEST_CHARACTERS_PER_S, job.limits.timeout_s / 2)
    try:
        with bounded("a template", limit_s):
            return Parsed(_parse(request))
    except TemplateError as error:
        problem = str(error)
    except ToolError:
        problem = f"the template ran for over {limit_s:.0f} s; parse less output, or avoid nested repeats such as (a+)+"
    except (OSError, UnicodeDecodeError) as error:
        problem = f"a template or its folder cannot be read: {error}"
    return _failure(problem)


def _failure(problem: str) -> Parsed:
    return Parsed(parse_error=problem.encode(errors="replace").decode())


def _parse(request: Parse) -> Rows:
    if "\n" in request.command.strip():
        raise TemplateError("only one command's output can be parsed; run each line by itself")
    command = " ".join(request.command.split())
    paths = find_templates(request.platform, command, request.template_folders)
    if not paths:
        if request.platform is None:
            raise TemplateError("templates are chosen by platform, and this session's has none; set platform")
        message = f'{request.platform} has no template for "{command[:_QUOTED]}"; add one to your own template folder'
        raise TemplateError(message)
    rows, keys = _run(paths[0], request.output)
    for path in paths[1:]:
        more, later_keys = _run(path, request.output)
        keys = keys or later_keys
        _add_columns(rows, more, keys, [name.lower() for name in _machine(path, version_of(path)).header])
    return rows


def _run(path: str, output: str) -> tuple[Rows, list[str]]:
    """The rows, and the columns that identify one."""
    from textfsm import TextFSMError

    machine = _machine(path, version_of(path))
    machine.Reset()
    try:
        records = machine.ParseText(output)
    except TextFSMError as error:
        raise TemplateError(f"the output does not fit {os.path.basename(path)}: {str(error)[:_QUOTED]}") from None
    columns = [name.lower() for name in machine.header]
    keys = [name.lower() for name in machine.GetValuesByAttrib("Key")]
    return [dict(zip(columns, record, strict=True)) for record in records], keys


@lru_cache(maxsize=256)
def _machine(path: str, _version: object) -> Any:
    from textfsm import TextFSM, TextFSMTemplateError

    with open(path, encoding="utf-8-sig") as file:
        try:
            return TextFSM(file)
        except (TextFSMTemplateError, re.error, IndexError) as error:
            raise TemplateError(f"{path} is not a valid TextFSM template: {error}") from None


def _add_columns(rows: Rows, more: Rows, keys: list[str], columns: list[str]) -> None:
    """Rows are paired by their keys, or without any, in order."""

    def identity(index: int, row: dict[str, Any]) -> object:
        return repr([row.get(key) for key in keys]) if keys else index

    partners = {identity(index, row): row for index, row in reversed(list(enumerate(more)))}
    for index, row in enumerate(rows):
        partner = partners.get(identity(index, row), {})
        for column in columns:
            row.setdefault(column, partner.get(column, ""))
