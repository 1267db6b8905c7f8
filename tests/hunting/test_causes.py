import pytest

from tests.hunting.examples import PLAIN, example, turn_example
from vllm_workbook.hunting.causes import by_cause
from vllm_workbook.inside.targets import targets
from vllm_workbook.inside.targets.front_end.features import Turn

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


def test_the_smallest_example_leads_and_known_causes_come_last():
    known, small, large = example("leak", cured_by="a"), example("stall", HYBRID), example("stall", ABORTED)
    assert by_cause([known, large, small]) == [[small, large], [known]]


def test_what_breaks_many_parsers_through_shared_code_is_one_cause():
    def turn(family, parser, *features, kind="text"):
        return turn_example(Turn(family, ("tools", "call", *features), 1), kind, parser)

    stops = [turn("hermes", "a", "unused stop string"), turn("xlam", "b", "unused stop string", kind="calls")]
    own = [turn("hermes", "a", "value tab"), turn("longcat", "a", "value tab"), turn("xlam", "b", "value tab")]
    assert sorted(map(len, by_cause(stops + own))) == [1, 2, 2]


def test_a_finding_is_one_sentence():
    sentence = targets()["scheduler"].sentence
    assert sentence(example("stall", SESSION)) == (
        "With a hybrid model, draft tokens and a streaming-input session, a request waits for ever."
    )
    assert sentence(example("KeyError in free")) == "With ordinary requests, the engine raises KeyError in free."
