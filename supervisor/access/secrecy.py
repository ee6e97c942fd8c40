"""Keeping passwords out of the audit log, of questions, and of what is sent to a client's model."""

import re
from collections.abc import Iterable, Iterator

from keepline.supervisor.access.password_prompts import is_password_prompt

HIDDEN = "********"

# What stands before a secret in a configuration line.
_KEYWORDS = (
    # A bare `key` is mostly no secret: `key chain`, `crypto key zeroize`.
    r"(?:tacacs|radius|server-private|isakmp|pre-shared-key address)(?:(?!pass|secret).){0,100}? key",
    r"pre-shared-key (?:local|remote)|community (?:read|write)(?= cipher| simple)",
    r"pass(?:word|wd|phrase)|secret|community",  # `enable secret 5 X`, `DB_PASSWORD=X`, `--password X`
    r"key-string|(?:shared|authentication|privacy|api)[-_]key|wpa-psk|message-digest-key",
    r"(?:auth|authentication-mode) (?:md5|sha[\d-]*)|priv (?:3?des\d*|aes(?:[ -]?\d{3})?)",  # SNMPv3
    r"key(?= [067] \S)",
)
# What may stand between the two, saying how the secret is written or used.
_QUALIFIERS = (
    r"\d{1,2}|\d+(?= md5| sha| hmac)|md5|sha\d*|hmac-[\w-]{1,20}|ascii(?:-text)?|hex|ENC|encrypted|hash|simple"
    r"|plain(?:text)?|(?:irreversible-)?cipher(?:text)?|level"
)
_AFTER_A_KEYWORD = re.compile(
    rf"(?i)((?:{'|'.join(_KEYWORDS)})(?:[ \t]*[=:][ \t]*|[ \t]+)(?:(?:{_QUALIFIERS})[ \t]+)*)"
    r"""(?:"[^"\n]*"|'[^'\n]*'|\S+)"""
)
# Most lines hold no part of any keyword, which is far quicker to see.
_HINT = re.compile("pass|secret|community|key|psk|auth|priv")
_PIECE_CHARACTERS = 8192
_LOOK_AHEAD_CHARACTERS = 1024
_PLAIN_PATTERN = re.compile(r"(?:\(\?i\))?(?:\[\w\w\]|[\w :'@])+(?: \?|\\s\*)?\$?")
_BRINGS_A_PASSWORD_PROMPT = re.compile(r"(?i)\s*(?:en(?:a|ab|abl|able)?(?: \d+)?|su(?: .*)?|super.*|passwd(?: .*)?)\s*")


def expects_a_password_prompt(pattern: str) -> bool:
    return any(word in pattern.lower() for word in ("assw", "secret", "passphrase")) or is_password_prompt(pattern)


def is_plain_text(pattern: str) -> bool:
    """Whether a regular expression can match only what it seems to say."""
    return bool(_PLAIN_PATTERN.fullmatch(pattern))


def without_secrets(text: str, secrets: Iterable[str | None]) -> str:
    for secret in sorted(filter(None, secrets), key=len, reverse=True):
        text = text.replace(secret, HIDDEN)
    return text


def without_settings_of_secrets(text: str) -> str:
    """Hides the word after `password`, `secret` and their like, as configuration lines have them."""
    return _AFTER_A_KEYWORD.sub(rf"\1{HIDDEN}", text) if _HINT.search(text.lower()) else text


def pieces_without_settings_of_secrets(text: str) -> Iterator[str]:
    """The same, for a text so long that the caller must pause between pieces."""
    start = 0
    while start < len(text):
        end = start + _PIECE_CHARACTERS
        horizon = end + _LOOK_AHEAD_CHARACTERS
        if _HINT.search(text[start:horizon].lower()):
            while (found := _AFTER_A_KEYWORD.search(text, start, horizon)) and found.start() < end:
                found = _AFTER_A_KEYWORD.match(text, found.start()) or found  # the secret may go past the horizon
                yield text[start : found.end(1)] + HIDDEN
                start = found.end()
        yield text[start:end]
        start = max(start, end)


def brings_a_password_prompt(line: str) -> bool:
    """For when the next line is typed before the device has had time to ask."""
    return bool(_BRINGS_A_PASSWORD_PROMPT.fullmatch(line))
