"""Building the schema for a required tool call pops $defs out of each tool's parameters in place. Whatever reads
the tools afterwards finds references that lead nowhere.
"""

import copy
import sys

from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionToolsParam
from vllm.tool_parsers.utils import get_json_schema_from_tools

PLACE = {"type": "object", "properties": {"city": {"type": "string"}}}


def scenario(parameters: dict[str, object]) -> None:
    tool = ChatCompletionToolsParam(function={"name": "visit", "parameters": copy.deepcopy(parameters)})
    for attempt in ("first", "second"):
        schema = get_json_schema_from_tools("required", [tool])
        assert schema, "a required tool call is not constrained"
        assert schema.get("$defs") == parameters.get("$defs"), f"the {attempt} schema has lost its $defs"
        [choice] = schema["items"]["anyOf"]
        assert choice["properties"]["parameters"]["properties"] == parameters["properties"]
    assert tool.function.parameters == parameters, f"the tool was changed to {tool.function.parameters}"


if __name__ == "__main__":
    if sys.argv[1:] == ["control"]:
        scenario({"type": "object", "properties": {"place": PLACE}})
    else:
        scenario({"type": "object", "properties": {"place": {"$ref": "#/$defs/Place"}}, "$defs": {"Place": PLACE}})
