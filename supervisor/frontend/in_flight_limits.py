"""What one client may have in flight, and the words that refuse more, alike on every transport."""

from keepline.supervisor.config.keys import LimitKeys
from keepline.supervisor.frontend.jsonrpc import INVALID_REQUEST, Malformed, RequestId

_BATCH_REVISION = "2025-03-26"
_MESSAGES_HELD = 4  # of the largest size


def check_batch(revision: object, length: int, limits: LimitKeys) -> None:
    """Raises `Malformed`."""
    if revision != _BATCH_REVISION:
        raise Malformed(INVALID_REQUEST, f"only revision {_BATCH_REVISION} has batches; send one message at a time")
    if not 0 < length <= (limit := limits.calls_in_flight):
        raise Malformed(INVALID_REQUEST, f"a batch holds 1 to {limit} messages (limits.calls_in_flight)")


def already_in_flight(request_id: RequestId) -> Malformed:
    return Malformed(INVALID_REQUEST, f"a request with the id {request_id!r} is already in flight")


def over_limits(requests: int, held_bytes: int, limits: LimitKeys) -> str | None:
    """Why a request must be refused, if it must. Both figures count that request too."""
    if requests > limits.calls_in_flight:
        return f"{limits.calls_in_flight} calls are in flight (limits.calls_in_flight); wait for some to finish"
    if held_bytes > _MESSAGES_HELD * limits.message_bytes:
        return f"the calls in flight hold {_MESSAGES_HELD} times limits.message_bytes; wait for some to finish"
    return None
