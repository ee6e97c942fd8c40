import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bench.fuzz import model_masked, reborn
from keepline.protocol.errors import ToolError
from keepline.workers.telnet.masking import MAX_ONE_OFF_BYTES, Masker, MaskState


def shown(secrets, pieces, echoing=None, encoding="utf-8"):
    """A new worker takes each piece; None stands for a pause, as does the end."""
    state, output = MaskState(echoing=echoing), b""
    for piece in [*pieces, None]:
        masker = Masker(secrets, encoding, state)
        output += masker.release() if piece is None else masker.feed(piece)
        state = reborn(state)
    return output


def cuts(text):
    return [[text[:at], text[at:]] for at in range(len(text))] + [[bytes([byte]) for byte in text]]


@pytest.mark.parametrize(
    ("secrets", "text", "masked"),
    [
        (["hunter-22", None], b"hunhunter-22 hunter-2", b"hun********* hunter-2"),
        (["abcdefgh", "efghijkl"], b"<abcdefghijkl>", b"<************>"),
        (["abababab", None], b"<ababababab>", b"<**********>"),
        (["password", "mypassword12"], b"mypassword12 mypassword1", b"************ my********1"),
        (["a*b*c*d*", None], b"a*b*c*d* a*b*", b"******** a*b*"),
        (["비밀번호비밀번호", None], "<비밀번호비밀번호>".encode(), b"<" + b"*" * 24 + b">"),
        (["short", None], b"short", b"short"),
    ],
)
def test_long_secrets_are_masked_at_the_same_length_wherever_they_are_cut(secrets, text, masked):
    for pieces in cuts(text):
        assert shown(secrets, pieces) == masked, pieces


@settings(max_examples=300)
@given(st.lists(st.text("ab*", min_size=8, max_size=12), min_size=2, max_size=2), st.data())
def test_every_byte_of_every_secret_is_masked_and_no_other(secrets, data):
    parts = st.sampled_from([*secrets, *(secret[:5] for secret in secrets), *(secret[3:] for secret in secrets), "\n"])
    text = "".join(data.draw(st.lists(parts, max_size=8))).encode()
    size = data.draw(st.integers(1, 20))
    pieces = [text[at : at + size] for at in range(0, len(text), size)]
    assert shown(secrets, pieces) == model_masked(text, [secret.encode() for secret in secrets])


def test_a_short_secret_is_masked_in_its_echo_alone():
    for pieces in cuts(b"cisco\r\ncisco ios"):
        assert shown(["cisco", None], pieces, echoing=0) == b"*****\r\ncisco ios"


def test_the_rest_of_a_secret_is_masked_even_after_a_pause():
    assert shown(["hunter-22", None], [b"hun", None, b"ter-22!"]) == b"hun******!"


def test_a_prompt_is_not_held_back_by_a_secret_that_starts_like_its_end():
    assert Masker(["#1 secret", None], "utf-8", MaskState()).feed(b"router#") == b"router#"


def test_the_saved_state_is_the_same_whatever_the_secret():
    records = set()
    for secret in ("hunter-22", "swordfish"):
        masker = Masker([secret, None], "utf-8", MaskState(echoing=0))
        assert masker.feed(b"> " + secret[:-1].encode()) == b"> "
        records.add(msgspec.msgpack.encode(masker.state))
    assert len(records) == 1


@pytest.mark.parametrize("typed", [[b"sesame"], [b"ses", b"ame"]])
def test_a_one_off_secret_is_masked_on_its_line_by_any_worker_and_then_forgotten(typed):
    for pieces in cuts(b"> sesame hunter-22 se\r\nsesame"):
        state, output = MaskState(), b""
        for secret in typed:
            Masker(["hunter-22", None], "utf-8", state).hide_echo(secret)
        for piece in pieces:
            output += Masker(["hunter-22", None], "utf-8", state := reborn(state)).feed(piece)
        assert output == b"> ****** ********* se\r\nsesame"
        assert state == MaskState()


def test_a_one_off_secret_is_forgotten_when_the_connection_ends_in_mid_line():
    masker = Masker([None, None], "utf-8", MaskState())
    masker.hide_echo(b"sesame")
    assert (masker.feed(b"sesame, se"), masker.finish(), masker.state) == (b"******, ", b"se", MaskState())


def test_one_off_secrets_cannot_outgrow_the_state_record():
    masker = Masker([None, None], "utf-8", MaskState())
    masker.hide_echo(b"x" * MAX_ONE_OFF_BYTES)
    with pytest.raises(ToolError, match="nothing was typed"):
        masker.hide_echo(b"y")


def test_a_state_from_before_one_off_secrets_goes_on_masking():
    state = msgspec.msgpack.decode(b"\x96\x00\x03\x00\x00\x90\xc4\x00", type=MaskState)
    assert Masker(["cisco", None], "utf-8", state).feed(b"co\r\n") == b"*****\r\n"
