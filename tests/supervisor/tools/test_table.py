from keepline.protocol.catalogue import TOOLS
from keepline.supervisor.tools.table import FUNCTIONS


def test_every_tool_has_a_function_and_every_function_a_tool():
    assert FUNCTIONS.keys() == TOOLS.keys()
