"""What the CREATE statement of a virtual table says about where its rows are."""

import re

_MODULE = re.compile(r"CREATE VIRTUAL TABLE .*?\busing\s+\W?(\w+)", re.IGNORECASE | re.DOTALL)
_CONTENT = re.compile(r"""[(,]\s*content\s*=\s*(''|""|[,)])?""", re.IGNORECASE)
_HIDDEN_DATA = re.compile(r"[(,]\s*(languageid|locale)\s*=", re.IGNORECASE)
_OWN_ROWS = ("fts3", "fts4", "fts5", "rtree", "rtree_i32")
_NO_ROWS = ("fts5vocab", "fts4aux", "fts3tokenize", "dbstat")


def module_of(sql: str) -> str | None:
    """None for an ordinary table."""
    return found[1].lower() if (found := _MODULE.match(sql)) else None


def module_with_own_rows(sql: str) -> str | None:
    """The module, if a SELECT gives all that the table holds."""
    module = module_of(sql)
    return module if module in _OWN_ROWS and not (_CONTENT.search(sql) or _HIDDEN_DATA.search(sql)) else None


def is_contentless(sql: str) -> bool:
    return bool(module_of(sql) and (found := _CONTENT.search(sql)) and found[1])


def is_text_index(sql: str) -> bool:
    """Whether it is a full-text index of another table's rows, from which it can be built anew."""
    return bool(module_of(sql) and (found := _CONTENT.search(sql)) and not found[1])


def holds_rows(sql: str) -> bool:
    return module_of(sql) not in _NO_ROWS and not is_text_index(sql)
