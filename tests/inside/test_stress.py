import math

import pytest

from vllm_workbook.inside.serving.stress import Tenure, classify

RELOADED = [Tenure("Meow", -math.inf, 5.1), Tenure(None, 5.0, 5.3), Tenure("Woof", 5.2)]
SWAPPED = [Tenure("Meow", -math.inf, 5.1), Tenure("Woof", 5.0, in_place=True)]
WRONG = "200, wrong answer"


@pytest.mark.parametrize(
    ("history", "span", "status", "tokens", "kind"),
    [
        (RELOADED, (1, 2), 200, "Meow Meow", "200"),
        (RELOADED, (1, 2), 200, "Woof Woof", WRONG),
        (RELOADED, (6, 7), 200, "Meow Meow", WRONG),
        (RELOADED, (4, 6), 200, "Woof Woof", "200"),
        (RELOADED, (4, 6), 200, "Meow Woof", WRONG),
        (RELOADED, (4, 6), 200, "Hello Hello", WRONG),
        (RELOADED, (1, 2), 200, "Meow", WRONG),
        (SWAPPED, (4, 6), 200, "Meow Woof", "200"),
        (SWAPPED, (6, 7), 200, "Meow Woof", WRONG),
        (RELOADED, (5.15, 5.16), 404, "", "404 while unloaded"),
        (RELOADED, (6, 7), 404, "", "404"),
        (RELOADED, (1, 2), 500, "", "500"),
        (RELOADED, (1, 2), None, "", "no connection"),
    ],
)
def test_a_response_is_judged_by_what_the_name_meant_at_the_time(history, span, status, tokens, kind):
    assert classify(status, tokens.split(), 2, history, span) == kind
