"""Callers' regular expressions, which may be wrong, or take for ever."""

import re
import signal
from collections.abc import Iterator
from contextlib import contextmanager

from keepline.protocol.errors import ToolError

PATTERN_LIMIT_S = 1.0


def compile_pattern(pattern: str, argument: str) -> re.Pattern[str]:
    """`^` and `$` match at each line."""
    try:
        with bounded(argument):
            return re.compile(pattern, re.MULTILINE)
    except (re.error, RecursionError, OverflowError) as error:
        message = f"{argument} is not a valid regular expression ({error}); put a backslash before a literal ( [ * + ?"
        raise ToolError("invalid_argument", message) from None


class _Overrun(Exception):
    pass


def _interrupt(*_: object) -> None:
    raise _Overrun


signal.signal(signal.SIGVTALRM, _interrupt)


@contextmanager
def bounded(argument: str, limit_s: float = PATTERN_LIMIT_S) -> Iterator[None]:
    """Interrupts matching that overruns. It counts processor time, so a busy machine fails no pattern."""
    try:
        signal.setitimer(signal.ITIMER_VIRTUAL, limit_s)
        try:
            yield
        finally:
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    except _Overrun:
        message = f"the pattern in {argument} ran for over {limit_s:g} s; avoid nested repeats such as (a+)+"
        raise ToolError("invalid_argument", message) from None
