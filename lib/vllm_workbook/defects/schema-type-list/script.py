"""The check for features that xgrammar lacks compares a schema's type with single names. A list of types matches
none, so xgrammar takes the schema and ignores the keyword.
"""

import sys

from vllm.exceptions import VLLMValidationError
from vllm.sampling_params import SamplingParams, StructuredOutputsParams
from vllm.v1.structured_output.backend_xgrammar import validate_xgrammar_grammar
from xgrammar import Grammar
from xgrammar.testing import _is_grammar_accept_string


def scenario(schema: dict[str, object], valid: str, invalid: str, may_refuse: bool) -> None:
    try:
        validate_xgrammar_grammar(SamplingParams(structured_outputs=StructuredOutputsParams(json=schema)))
    except VLLMValidationError:
        # A refusal sends the request to another backend.
        assert may_refuse, f"xgrammar can enforce {schema}, but it was refused"
        return
    grammar = Grammar.from_json_schema(schema)
    assert _is_grammar_accept_string(grammar, valid), f"the grammar of {schema} forbids {valid}"
    assert not _is_grammar_accept_string(grammar, invalid), f"{schema} goes to xgrammar, which allows {invalid}"


if __name__ == "__main__":
    if sys.argv[1:] == ["control"]:
        scenario(
            {"type": "array", "items": {"type": "integer"}, "uniqueItems": True}, "[1, 2]", "[1, 1]", may_refuse=True
        )
        scenario({"type": ["array", "null"], "items": {"type": "integer"}}, "[1, 2]", "[true]", may_refuse=False)
    else:
        schema = {"type": ["array", "null"], "items": {"type": "integer"}, "uniqueItems": True}
        scenario(schema, "[1, 2]", "[1, 1]", may_refuse=True)
