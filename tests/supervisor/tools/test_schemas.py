import msgspec
import pytest
from jsonschema import Draft202012Validator

from keepline.protocol.catalogue import TOOLS
from keepline.supervisor.tools.schemas import describe


def nested(schema):
    yield schema
    for inner in (
        *schema.get("properties", {}).values(),
        *schema.get("anyOf", ()),
        *filter(None, [schema.get("items")]),
    ):
        yield from nested(inner)


@pytest.mark.parametrize("name", TOOLS)
def test_a_tools_schemas_keep_to_what_every_client_accepts(name):
    tool = describe(TOOLS[name])
    arguments = tool["inputSchema"]
    assert 0 < len(tool["description"]) < 2000 and len(msgspec.json.encode(arguments)) < 4000
    assert all(
        isinstance(argument["type"], str) and argument["description"] for argument in arguments["properties"].values()
    )
    for whole in (arguments, tool["outputSchema"]):
        Draft202012Validator.check_schema(whole)
        assert whole["type"] == "object"
        for schema in nested(whole):
            assert not schema.keys() & {"$ref", "$defs", "$schema", "oneOf", "allOf", "exclusiveMinimum"}
            assert {"array": "items", "object": "properties"}.get(schema.get("type")) in (None, *schema)
