"""coerce_to_schema_type, which the XML-style tool parsers share, reads every argument of type number as a float, so
a whole number above 2**53 loses its last digits.
"""

import json
import sys

from vllm.tool_parsers.utils import coerce_to_schema_type


def scenario(written: str) -> None:
    sent = json.dumps(coerce_to_schema_type(written, "number"))
    assert sent == written, f"the model wrote {written}, but the tool gets {sent}"


if __name__ == "__main__":
    if sys.argv[1:] == ["control"]:
        scenario("123456789")
        scenario("2.5")
    else:
        scenario("1234567890123456789")
