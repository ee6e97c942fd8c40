"""Checking a caller's regular expression up front, where a worker would find the fault only after logging in."""

import re


def check_pattern(pattern: str | None, argument: str) -> None:
    if pattern is None:
        return
    try:
        re.compile(pattern)
    except (re.error, OverflowError, RecursionError) as error:
        problem = f'{argument} "{pattern}" is not a valid regular expression ({error})'
        raise ValueError(f"{problem}; put a backslash before a literal ( [ * + ?") from None
