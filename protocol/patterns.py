"""Checking a caller's regular expression up front, where a worker would find the fault only after logging in."""

import re

_LONGEST_PATTERN = 1000  # which bounds the time to compile it


def check_pattern(pattern: str | None, argument: str) -> None:
    if pattern is None:
        return
    if len(pattern) > _LONGEST_PATTERN:
        raise ValueError(f"{argument} may have at most {_LONGEST_PATTERN} characters")
    try:
        re.compile(pattern)
    except (re.error, OverflowError, RecursionError) as error:
        problem = f'{argument} "{pattern}" is not a valid regular expression ({error})'
        raise ValueError(f"{problem}; put a backslash before a literal ( [ * + ?") from None
