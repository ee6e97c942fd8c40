"""Which format a file's name stands for, and which arguments go with each format."""

import os
import re

from keepline.protocol.errors import ToolError
from keepline.protocol.files import Export, Import

_BY_EXTENSION = {
    **dict.fromkeys((".csv", ".txt", ".psv", ".dat"), "csv"),
    **dict.fromkeys((".tsv", ".tab"), "tsv"),
    **dict.fromkeys((".jsonl", ".ndjson"), "jsonl"),
    **dict.fromkeys((".db", ".sqlite", ".sqlite3"), "sqlite"),
    ".json": "json",
    ".xlsx": "xlsx",
}
# Many programs give the name .xls to tab-separated text; a real one is refused by its content.
_ONLY_READ = {".xlsm": "xlsx", ".xls": "tsv"}
_JSON_START = re.compile(r'[\s\ufeff]*+(```json|\{|\[\s*+[-\d"{\[\]])')
_FORMATS_TAKING = {
    "delimiter": ("csv", "tsv"),
    "encoding": ("csv", "tsv", "json", "jsonl"),
    "sheet": ("xlsx",),
    "sheets": ("xlsx",),
    "key": ("json",),
    "orient": ("json",),
    "quoting": ("csv", "tsv"),
    **dict.fromkeys(
        ("content", "primary_key", "types", "skip_lines", "null_values"), ("csv", "tsv", "json", "jsonl", "xlsx")
    ),
}


def format_of(call: Import | Export) -> str:
    reads = isinstance(call, Import)
    name = (call.file or "").lower()
    if name.endswith(".gz") and not reads:
        raise ToolError("invalid_argument", "an export is not packed; leave .gz out of the name")
    extension = os.path.splitext(name.removesuffix(".gz"))[1]
    found = call.format or _BY_EXTENSION.get(extension) or (_ONLY_READ.get(extension) if reads else None)
    if isinstance(call, Import) and call.content and not found:
        found = "json" if _JSON_START.match(call.content) else "csv"
    if not found:
        choices = "csv, tsv, json, jsonl, xlsx or sqlite"
        raise ToolError("invalid_argument", f"cannot tell the format from the name {call.file}; give format: {choices}")
    for argument, formats in _FORMATS_TAKING.items():
        if getattr(call, argument, None) is not None and found not in formats:
            raise ToolError("invalid_argument", f"{argument} does not apply to {found}; leave it out, or give format")
    return found
