"""Writes the manual's tool reference from the catalogue: `python -m keepline.supervisor.tools.reference docs`.

Only the part of each page below its marker is written; what stands above it is kept.
"""

import json
import sys
from collections.abc import Iterator
from pathlib import Path

from keepline.protocol.catalogue import TOOLS
from keepline.supervisor.tools.schemas import Schema, describe

MARKER = "<!-- The rest of this page is generated from the tool table. -->\n"


def reference(words: dict[str, str]) -> str:
    """`words` translates what the catalogue says in English; what it lacks is left as it is."""

    def said(english: str) -> str:
        return words.get(english, english)

    lines = []
    for tool in TOOLS.values():
        described = describe(tool)
        lines += ["", f"## {tool.name}", "", said(described["description"]), ""]
        if rows := list(_argument_rows(described["inputSchema"], "")):
            lines += [f"| {said('Argument')} | {said('Type')} | {said('Default')} | |", "|---|---|---|---|"]
            lines += [f"| `{name}` | {kind} | {said(default)} | {said(about)} |" for name, kind, default, about in rows]
            lines.append("")
        lines.append(f"{said('Result')}: `{_fields(described['outputSchema'])}`")
    return "\n".join(lines) + "\n"


def english_phrases() -> set[str]:
    """Everything that a translation must cover."""
    phrases = {"Argument", "Type", "Default", "Result", "required"}
    for described in map(describe, TOOLS.values()):
        phrases |= {described["description"], *(row[3] for row in _argument_rows(described["inputSchema"], ""))}
    return phrases - {""}


def pages(folder: Path) -> dict[Path, str]:
    korean = json.loads((folder / "tools.ko.json").read_text("utf-8"))
    wanted = {folder / "tools.md": reference({}), folder / "tools.ko.md": reference(korean)}
    return {path: path.read_text("utf-8").partition(MARKER)[0] + MARKER + text for path, text in wanted.items()}


def _argument_rows(schema: Schema, prefix: str) -> Iterator[tuple[str, str, str, str]]:
    for name, argument in schema["properties"].items():
        kind = ", ".join(f"`{choice}`" for choice in argument.get("enum", ())) or argument["type"]
        default = f"`{json.dumps(argument['default'])}`" if "default" in argument else ""
        about = argument.get("description", "").replace("|", "\\|")
        yield prefix + name, kind, "required" if name in schema.get("required", ()) else default, about
        if argument.get("items", {}).get("properties"):
            yield from _argument_rows(argument["items"], f"{prefix}{name}[].")


def _fields(schema: Schema) -> str:
    fields = []
    for name, field in schema["properties"].items():
        inner = f": [{{{_fields(field['items'])}}}]" if field.get("items", {}).get("properties") else ""
        fields.append(name + "?" * (name not in schema.get("required", ())) + inner)
    return ", ".join(fields)


if __name__ == "__main__":
    for path, text in pages(Path(sys.argv[1])).items():
        path.write_text(text, "utf-8")
