"""The step before a run's first line: it sets aside what came earlier, and waits until a line may be typed."""

from typing import NoReturn

from keepline.protocol.dialogue import Run
from keepline.protocol.errors import ToolError
from keepline.workers.telnet.dialogue.conversation import Conversation, Ending, Look, Step
from keepline.workers.telnet.dialogue.excerpt import Excerpt
from keepline.workers.telnet.dialogue.lines import NO_SIGN, Sign
from keepline.workers.telnet.dialogue.state import ASKING, LOGIN_QUESTIONS, PAGERS, QUESTIONS, Certainty, Kind
from keepline.workers.telnet.dialogue.transcript import Transcript
from keepline.workers.telnet.dialogue.triggers import (
    Cue,
    Moment,
    Until,
    after_the_greeting,
    earliest,
    in_silence,
    turn_page,
)
from keepline.workers.telnet.dialogue.waking import finish_waking, wake

_WAYS_OUT = (
    'Run with no command to wait for it, or with key "ctrl-c" to stop it; '
    'to type into it, use telnet_send or give prompt ("" forgets an earlier one)'
)


class GetReady(Step):
    def __init__(self, talk: Conversation, request: Run, unread: Excerpt) -> None:
        super().__init__(talk)
        self._request = request
        self._unread = unread
        self._is_one_key = len(request.command or "") <= 1  # and so may be meant for a pager

    def is_due(self) -> bool:
        line, device = self.talk.line, self.talk.device
        is_settled = device.place is not Kind.OUTPUT and device.seen_at == self.talk.position == line.end
        return not is_settled or device.is_running or line.close_reason is not None

    def looks(self, transcript: Transcript) -> list[Look]:
        """A pager would swallow the start of the command, so its pages are turned first."""
        until = self.talk.until and Until(self.talk.until, 0, Certainty.LIKELY)
        pages = [] if self._is_one_key else [turn_page]
        return [finish_waking, *pages, lambda moment: self._expect(moment, until)]

    def record(self, transcript: Transcript, ending: Ending) -> None:
        for text in (transcript.text(), *transcript.aside):
            self._unread.add_paragraph(text.strip("\n").rstrip(), overflowed=transcript.output.overflowed)

    def goes_on(self, transcript: Transcript, ending: Ending) -> bool:
        if reason := self.talk.line.close_reason:
            message = f"the connection has ended ({reason}), so nothing was typed; telnet_read gives the rest"
            raise ToolError("connection_closed", message)
        if ending.cause == "timeout":
            _busy(f"an earlier command has not ended within {self._request.timeout_s:g} s")
        self.talk.device.is_greeted = True
        return True

    def _expect(self, moment: Moment, until: Until | None) -> Cue | None:
        device, request, sign = moment.device, self._request, moment.sign
        if device.half_typed_by > moment.checkpoint.request:  # the guards have judged the line without that text
            _busy("another call has left text on the line meanwhile")
        if request.secret and sign.kind is Kind.PROMPT and not sign.is_known:
            sign = sign._replace(kind=Kind.OPEN_LINE)  # a question that looks like a prompt
        if request.key or (self._is_one_key and sign.kind in PAGERS):
            return _at_once(moment, sign)
        if device.is_holding:  # the help may not all have come, and the erasure must follow it
            return Cue(moment.quiet(Certainty.POSSIBLE), cause="unsure")
        if not device.is_greeted:
            return self._first_prompt(moment, sign)
        if not self._must_wait(moment):
            return _at_once(moment, sign)
        if self._is_unforeseen(moment, sign):
            cue = moment.cue(sign)
            return cue._replace(act=lambda: _busy(f'an earlier command now asks "{sign.shown.strip()}"'))
        if sign.kind is Kind.PROMPT or sign.kind in (QUESTIONS if device.is_running else ASKING):
            return moment.cue(sign.at_most(device.certainty))
        return (until and until.cue(moment)) or in_silence(moment, self.talk.quiet_s)

    def _is_unforeseen(self, moment: Moment, sign: Sign) -> bool:
        """A question that no call has read. Whoever has just sent `su` expects the one for a password, though."""
        if self._request.secret or moment.transcript.was_read(sign):
            return False
        return sign.kind in (QUESTIONS if moment.device.is_running else ASKING - LOGIN_QUESTIONS)

    def _must_wait(self, moment: Moment) -> bool:
        """Whether a command would go into something that still runs."""
        device, request, talk = moment.device, self._request, self.talk
        if device.is_paging:
            return True
        if request.prompt or not (moment.prompts.known or talk.has_no_prompt):
            return False
        if device.is_running:
            return True
        transcript = moment.transcript
        is_answer_begun = device.half_typed_by > 0 and bool(transcript.last or transcript.is_logging())
        is_asking = (device.place in ASKING or is_answer_begun) and (
            device.shown or ""
        ).strip() in transcript.last_words()
        # What a caller has started by hand, or has waited for by a pattern, it may go on with in the same way.
        is_by_hand = request.until or request.quiet_s or talk.has_no_prompt
        return not (device.place is Kind.PROMPT or is_asking or is_by_hand)

    def _first_prompt(self, moment: Moment, sign: Sign) -> Cue | None:
        """A slow device may throw away what is typed before its prompt, but one that talks on and on has none."""
        cue = self._sign_of_readiness(moment, sign)
        patience = Cue(moment.patience(), cause="unsure")
        return cue if moment.device.is_paging else earliest(cue, patience)

    def _sign_of_readiness(self, moment: Moment, sign: Sign) -> Cue | None:
        transcript, request, device = moment.transcript, self._request, moment.device
        is_untouched = device.typed_at < 0 and not device.half_typed_by
        if self.talk.has_no_prompt or request.quiet_s:
            greeted = after_the_greeting(moment, request.quiet_s or self.talk.quiet_s)
            return moment.cue(sign) if sign.kind is Kind.PROMPT or sign.kind in QUESTIONS else greeted
        if is_untouched and (cue := wake(moment)):
            return cue
        if sign.kind is Kind.PROMPT or sign.kind in (ASKING if request.secret else QUESTIONS):
            return moment.cue(sign)
        # Whatever a device shows while it waits for its first command is its prompt, however odd.
        last = transcript.last.strip()
        if last and not (device.is_paging or request.secret or moment.prompts.is_log(last) or last.endswith("..")):
            return moment.cue(Sign(Kind.PROMPT, Certainty.POSSIBLE, transcript.last, offset=transcript.last_at))
        return None if is_untouched and not request.until else Cue(moment.quiet(Certainty.POSSIBLE), cause="unsure")


def _at_once(moment: Moment, sign: Sign) -> Cue:
    is_plain = (
        sign.is_known or sign.kind in QUESTIONS or (sign.kind is Kind.PROMPT and sign.certainty is Certainty.SURE)
    )
    return Cue(moment.heard_at, sign if is_plain else NO_SIGN, "unsure")


def _busy(cause: str) -> NoReturn:
    raise ToolError("session_busy", f"{cause}, so nothing was typed. {_WAYS_OUT}")
