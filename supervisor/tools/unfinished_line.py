"""What callers have left on a session's line since the last Enter, which the guards must know to judge the next."""

from collections.abc import Iterable, Sequence
from weakref import WeakKeyDictionary

from keepline.protocol.dialogue import Answer
from keepline.protocol.errors import ToolError
from keepline.supervisor.access.lines import Input, inputs_of
from keepline.supervisor.sessions.session import Session

_REMEMBERED_CHARACTERS = 1000
_UNKNOWN = "(unknown)"
REFUSALS = frozenset({"denied", "declined", "session_busy"})  # a call that ends so has typed nothing

_typing_counts = WeakKeyDictionary[Session, int]()


def unfinished_line(session: Session) -> str | None:
    """Only the fact of one outlives a supervisor."""
    return session.unfinished_line or _UNKNOWN if not session.is_closed and session.ring.half_typed else None


def typing_count(session: Session) -> int:
    """It grows whenever a call begins to type, and again when it ends."""
    return _typing_counts.get(session, 0)


class Typing:
    """A line counts as unfinished from when it may be, and as finished only once that is known.

    Otherwise a Ctrl-C that is never typed, because its call fails or its answer never matches, would clear the way for
    the second half of a forbidden line.
    """

    def __init__(
        self,
        session: Session,
        lines: Sequence[Input],
        answers: Sequence[Answer] = (),
        *,
        may_be_cut: bool,
        checks_exit: bool = False,
    ) -> None:
        self._session = session
        self._lines = lines
        self._answers = [inputs_of(answer.send, answer.key) for answer in answers]
        self._may_be_cut = may_be_cut
        self._checks_exit = checks_exit
        self._is_done = False

    def __enter__(self) -> "Typing":
        session = self._session
        self._before, self._sent_before = unfinished_line(session), 0 if session.is_closed else session.ring.sent_bytes
        self._count = _typing_counts[session] = typing_count(session) + 1
        possible = [*self._lines, *(entry for answer in self._answers for entry in answer)]
        self._meanwhile = self._leave(self._before, (entry for entry in possible if not entry.ends_the_line))
        return self

    def __exit__(self, kind: object, error: object, _: object) -> None:
        was_alone = typing_count(self._session) == self._count
        _typing_counts[self._session] += 1
        if self._is_done:
            return
        code = error.code if isinstance(error, ToolError) else None
        if code in REFUSALS or code == "invalid_argument":
            # Bytes may go out while a refused run waits, such as a keepalive. A bad argument can be a later line's.
            is_untouched = not self._sent_bytes() or (code in REFUSALS and was_alone)
            if is_untouched and unfinished_line(self._session) == self._meanwhile:
                self._leave(self._before, ())
        elif self.is_cut_short():
            self._leave(unfinished_line(self._session), [Input(_UNKNOWN, is_entered=False)])

    def is_cut_short(self) -> bool:
        """Whether the typing may have stopped in mid-line."""
        if not self._may_be_cut:
            return False
        encoding = self._session.settings.encoding
        # Enter takes one byte or two.
        lengths = [len(line.text.encode(encoding, "replace")) + 2 * line.is_entered for line in self._lines]
        if self._checks_exit and self._sent_bytes() > sum(lengths[:1]):  # how long the platform's line is, is not known
            return True
        return self._sent_bytes() < sum(lengths) - 1

    def done(self, answered: Iterable[int] = (), *, may_be_erased: bool = False) -> None:
        """A line that was erased in place of being entered may have left what stood before it."""
        self._is_done = True
        if not self._sent_bytes():
            return
        answers = [entry for index in answered for entry in self._answers[index]]
        if (now := unfinished_line(self._session)) == self._meanwhile:
            self._leave(self._before, [*(() if may_be_erased else self._lines), *answers])
        else:  # another call typed too, in an order that is not known
            self._leave(now, (entry for entry in answers if not entry.ends_the_line))

    def _sent_bytes(self) -> int:
        return 0 if self._session.is_closed else self._session.ring.sent_bytes - self._sent_before

    def _leave(self, line: str | None, inputs: Iterable[Input]) -> str | None:
        for entry in inputs:
            line = (
                None if entry.ends_the_line else ((line or "") + (entry.text or str(entry)))[-_REMEMBERED_CHARACTERS:]
            )
        if self._session.phase == "active":
            self._session.unfinished_line, self._session.ring.half_typed = line or "", line is not None
        return line
