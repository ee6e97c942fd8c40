"""Keeping passwords out of the audit log, of questions, and of what is sent to a client's model."""

import re
from collections.abc import Iterable

from keepline.protocol.platforms import PASSWORD_PROMPT

HIDDEN = "********"

# `enable secret 5 X`, `username bob password X`, `snmp-server community X ro`, `DB_PASSWORD=X`, `--password X`.
_AFTER_A_KEYWORD = re.compile(
    r"(?i)((?:pass(?:word|wd|phrase)|secret|community|key-string|(?:pre-shared|authentication)-key)"
    r"(?:[ \t]*[=:][ \t]*|[ \t]+)(?:(?:\d{1,2}|cipher|simple|encrypted|ascii-text|ENC)[ \t]+)*)"
    r"""(?:"[^"\n]*"|'[^'\n]*'|\S+)"""
)
_PLAIN_PATTERN = re.compile(r"(?:\(\?i\))?(?:\[\w\w\]|[\w :'@])+(?: \?|\\s\*)?\$?")
_BRINGS_A_PASSWORD_PROMPT = re.compile(r"(?i)\s*(?:en(?:a|ab|abl|able)?(?: \d+)?|su(?: .*)?|super.*|passwd(?: .*)?)\s*")


def asks_for_password(text: str) -> bool:
    return any(word in text.lower() for word in ("assw", "secret", "passphrase")) or bool(PASSWORD_PROMPT.search(text))


def is_plain_text(pattern: str) -> bool:
    """Whether a regular expression can match only what it seems to say."""
    return bool(_PLAIN_PATTERN.fullmatch(pattern))


def without_secrets(text: str, secrets: Iterable[str | None]) -> str:
    for secret in sorted(filter(None, secrets), key=len, reverse=True):
        text = text.replace(secret, HIDDEN)
    return text


def without_settings_of_secrets(text: str) -> str:
    """Hides the word after `password`, `secret` and their like, as configuration lines have them."""
    return _AFTER_A_KEYWORD.sub(rf"\1{HIDDEN}", text)


def brings_a_password_prompt(line: str) -> bool:
    """For when the next line is typed before the device has had time to ask."""
    return bool(_BRINGS_A_PASSWORD_PROMPT.fullmatch(line))
