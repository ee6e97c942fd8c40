import pytest

from keepline.protocol.errors import suggest


@pytest.mark.parametrize(("wrong", "meant"), [("prot", "port"), ("promt", "prompt"), ("EMIAL", "Email"), ("xyz", None)])
def test_the_nearest_name_is_suggested(wrong, meant):
    assert suggest(wrong, ["prompt", "port", "Email"]) == (f'; did you mean "{meant}"?' if meant else "")


@pytest.mark.parametrize(
    "wrong", ["xore-sw-12345", "core-ws-12345", "core-sw-1234x5", "core-sw-12345x", "coresw-12345"]
)
def test_a_slip_anywhere_in_a_name_is_found_among_thousands(wrong):
    assert suggest(wrong, [f"core-sw-{number}" for number in range(20_000)]) == '; did you mean "core-sw-12345"?'
