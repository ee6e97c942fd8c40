"""Just enough of SQLite's tokenizer to cut a script into statements and see what kind each one is."""

import re
import string
from collections.abc import Iterator, Sequence

import apsw

from keepline.protocol.errors import ToolError, suggest

READS = frozenset({"SELECT", "VALUES", "WITH", "EXPLAIN"})
ROW_CHANGES = frozenset({"INSERT", "REPLACE", "UPDATE", "DELETE", "WITH"})
_VERBS = (
    READS
    | ROW_CHANGES
    | {"CREATE", "ALTER", "DROP", "ANALYZE", "REINDEX", "PRAGMA", "VACUUM", "ATTACH", "DETACH"}
    | {"BEGIN", "COMMIT", "END", "ROLLBACK", "SAVEPOINT", "RELEASE"}
)

_ASCII_LOWER = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)
_COMMENT = r"--[^\n]*|/\*.*?(?:\*/|\Z)"
_QUOTED = r"""(?:'[^']*')+|(?:"[^"]*")+|(?:`[^`]*`)+|\[[^\]]*\]"""
_LETTER = r"[0-9A-Za-z_$\x80-\U0010ffff]"
_SPACE = r"[ \t-\r\ufeff]+"
_STATEMENT = re.compile(
    rf"""(?:{_SPACE}|;|{_COMMENT})*(({_LETTER}*)(?:[^;'"`\[/-]+|{_QUOTED}|{_COMMENT}|[/-]|['"`\[].*)*;?)""", re.DOTALL
)
_TOKEN = re.compile(rf"{_SPACE}|{_COMMENT}|({_QUOTED}|\?[0-9]*|[:@]?{_LETTER}+|.)", re.DOTALL)


def split(script: str) -> Iterator[tuple[str, str]]:
    """Each statement's first word, in capitals, and its text from that word on."""
    if "\0" in script:
        raise ToolError("invalid_argument", "the SQL holds a NUL character; pass such text in params")
    pieces = _STATEMENT.finditer(script)
    for piece in pieces:
        if not (text := piece[1]):
            return
        verb = piece[2].upper()
        if verb not in _VERBS:
            raise _no_statement(piece[2] or text.split(None, 1)[0])
        if verb in ("CREATE", "EXPLAIN") and not apsw.complete(text):  # a trigger, whose body has semicolons
            end = next((later.end() for later in pieces if later[2].upper() == "END"), len(script))
            text = script[piece.start(1) : end]
        yield verb, text


def _no_statement(word: str) -> ToolError:
    hint = "; dot commands go to sqlite_meta" if word.startswith(".") else suggest(word, _VERBS)
    message = f'near "{word[:60]}": syntax error, since no SQLite statement starts so{hint}'
    return ToolError("sql_error", message, sqlite_code="SQLITE_ERROR")


def tokens(sql: str) -> Iterator[re.Match[str]]:
    return (token for token in _TOKEN.finditer(sql) if token[1] and token[1] != ";")


def words(sql: str) -> list[str]:
    return [token[0] for token in tokens(sql)]


def quote(name: str) -> str:
    if "\0" in name:
        raise ToolError("invalid_argument", f"the name {name!r:.80} holds a NUL character, which SQLite cannot store")
    return '"' + name.replace('"', '""') + '"'


def quote_all(columns: Sequence[str]) -> list[str]:
    """SQLite would silently drop one of two values for the same column."""
    if len(set(map(folded, columns))) < len(columns):
        raise ToolError("invalid_argument", f"one column is named twice among {', '.join(columns)[:200]}; keep one")
    return [quote(column) for column in columns]


def folded(name: str) -> str:
    """SQLite ignores the case of ASCII letters only."""
    return name.translate(_ASCII_LOWER)


def quote_text(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def unquote(word: str) -> str:
    if len(word) < 2 or word[0] not in "'\"`[":
        return word
    return word[1:-1] if word[0] == "[" else word[1:-1].replace(word[0] * 2, word[0])


def with_backticks(sql: str) -> str:
    """SQLite may take a word in double quotes for a string, but never one in backticks."""

    def requote(token: re.Match[str]) -> str:
        word = token[0]
        return " `" + unquote(word).replace("`", "``") + "` " if word[0] == '"' and len(word) > 1 else word

    return _TOKEN.sub(requote, sql)


def parameters(sql: str) -> Iterator[tuple[re.Match[str], int]]:
    """Each parameter with the number that SQLite gives it."""
    highest = 0
    named: dict[str, int] = {}
    for token in tokens(sql):
        word = token[0]
        if word[0] == "?":
            number = int(word[1:10] or highest + 1)
        elif word[0] in ":@$" and len(word) > 1:
            number = named.setdefault(word, highest + 1)
        else:
            continue
        highest = max(highest, number)
        yield token, number
