import pytest

from keepline.protocol.errors import suggest


@pytest.mark.parametrize(("wrong", "meant"), [("prot", "port"), ("promt", "prompt"), ("EMIAL", "Email"), ("xyz", None)])
def test_the_nearest_name_is_suggested(wrong, meant):
    assert suggest(wrong, ["prompt", "port", "Email"]) == (f'; did you mean "{meant}"?' if meant else "")
