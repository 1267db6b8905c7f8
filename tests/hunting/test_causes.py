import pytest

from tests.hunting.examples import PLAIN, example
from vllm_workbook.hunting.causes import by_cause

HYBRID = PLAIN._replace(model="hybrid", settings={"drafts": 1})
[REQUEST] = PLAIN.requests
SESSION = HYBRID._replace(requests=(REQUEST._replace(further_turns=1),))
ABORTED = HYBRID._replace(requests=(REQUEST._replace(aborted_after=2),))


@pytest.mark.parametrize(
    ("first", "second", "causes"),
    [
        (example("wrong state", HYBRID), example("wrong state", ABORTED), 1),
        (example("wrong state", HYBRID), example("wrong state", SESSION), 2),
        (example("wrong state", HYBRID), example("stall", HYBRID), 2),
        (example("KeyError in free", HYBRID), example("KeyError in free", SESSION), 1),
        (example("stall", PLAIN, cured_by="a"), example("livelock", SESSION, cured_by="a"), 1),
        (example("stall", HYBRID, cured_by="a"), example("stall", ABORTED), 2),
        (example("wrong state", HYBRID), example("wrong state", ABORTED, on_stock=False), 2),
    ],
)
def test_how_many_causes(first, second, causes):
    assert len(by_cause([first, second])) == len(by_cause([second, first])) == causes


def test_a_workload_that_stock_gets_right_is_never_filed_under_stock():
    moved = example("wrong state", HYBRID._replace(settings={"drafts": 2}), on_stock=False)
    for known in (None, "a"):
        [[new], [old]] = by_cause([moved, example("wrong state", HYBRID, cured_by=known)])
        assert (new.on_stock, old.on_stock) == (False, True)


def test_the_smallest_example_leads_and_what_stock_lacks_comes_first():
    new, small, large = example("leak", on_stock=False), example("stall", HYBRID), example("stall", ABORTED)
    assert by_cause([large, small, new]) == [[new], [small, large]]


def test_a_finding_is_one_sentence():
    assert example("stall", SESSION).sentence == (
        "With a hybrid model, draft tokens and a streaming-input session, a request waits for ever."
    )
    assert example("KeyError in free").sentence == "With ordinary requests, the engine raises KeyError in free."
