"""The check for features that xgrammar lacks looks only at schemas that name a type. Without one, xgrammar takes
the schema and does not enforce its keywords.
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
        scenario({"type": "string", "maxLength": 3}, '"abc"', '"abcdef"', may_refuse=False)
        scenario({"enum": ["abc", "de"]}, '"abc"', '"abcdef"', may_refuse=False)
    else:
        scenario({"pattern": "^[a-z]+$", "maxLength": 3}, '"abc"', '"abcdef"', may_refuse=True)
