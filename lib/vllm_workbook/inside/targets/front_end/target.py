"""A model is made to say a well-formed turn, through vLLM's real HTTP app. Does the client get that turn?"""

import re
from collections.abc import Callable, Iterator, Sequence
from random import Random
from typing import Any

from ...hunt.faults import OUR_FAULT, Fault
from ...hunt.target import Example, Gaps, Reproducer, Round, Seen, Target
from ...words import listed
from . import features
from .families import Family, families
from .features import ALL_AT_ONCE, CHOICES, CUTS, RESPONSES, STOPS, Turn
from .playing import Played, play
from .script import pieces_for_a_test, prediction, reproducer
from .server import Server

_CASES_OF_A_BURST = 30
_UNKNOWN = "no set-up says how their models write a turn"
_SYMPTOMS = {
    "error": "an error",
    "calls": "other calls than the model made",
    "arguments": "wrong arguments",
    "text": "wrong text",
    "thought": "a wrong thought",
    "finish": "a wrong finish reason",
}
_PHRASES = {"text": "", "tools": "", "call": "a call", RESPONSES: "the Responses API"}
_PHRASES |= {name: f"a reply {name}" for name in CUTS} | {STOPS[0]: "an unused stop string", STOPS[1]: "a stop string"}


class FrontEnd(Target[Turn]):
    name = "front-end"
    summary = (
        "A model is made to say a well-formed turn through vLLM's HTTP app, and the client must get that turn. "
        "The tokenizer and the chat template are made up, and no marker is a special token. "
        "It never tries earlier turns, images, logprobs, n > 1, or other routes than Chat Completions and Responses."
    )
    since = "0.28.0"
    code = (
        *(f"vllm/{folder}/" for folder in ("tool_parsers", "reasoning", "parser", "renderers", "tokenizers")),
        *(f"vllm/entrypoints/{folder}/" for folder in ("openai", "generate", "serve")),
        *(f"vllm/v1/engine/{name}.py" for name in ("async_llm", "detokenizer", "output_processor")),
    )
    columns = tuple(features.COLUMNS)
    option = "parser"
    shrinks_at_once = True
    cases_of_a_round = 12000

    def read(self, fields: Any) -> Turn:
        return Turn(fields[0], tuple(fields[1]), fields[2])

    def prepare(self, after_start: Callable[[], None]) -> None:
        from vllm.reasoning import ReasoningParserManager
        from vllm.tool_parsers import ToolParserManager

        self._after_start = after_start
        self._tools, self._reasoners = ToolParserManager.list_registered(), ReasoningParserManager.list_registered()
        self._servers: dict[str, Server] = {}
        self._avoided: list[Turn] = []

    def gaps(self, only: Sequence[str]) -> Gaps:
        gaps, known = Gaps(), self._families(())
        unknown = [("tool", name) for name in self._tools if all(name != each.tool for each in known)]
        unknown += [("reasoning", name) for name in self._reasoners if all(name != each.reasoning for each in known)]
        for kind, name in unknown:
            if not only or name in only:
                is_missed = only and not self._families([name])
                (gaps.failures if is_missed else gaps.limits)[name + " reasoning" * (kind != "tool")] = _UNKNOWN
        return gaps

    def draw(self, rng: Random, plan: Round) -> Iterator[Iterator[Turn]]:
        chosen = self._families(plan.only)
        # Each server takes time to start, so the shards share them out.
        own = chosen[plan.shard :: plan.shards] if len(chosen) > 2 * plan.shards else chosen
        first = [family for family in chosen if any(_is_named_like(family, file) for file in plan.focus)]
        while own:
            for family in rng.sample(first, len(first)) + rng.sample(own, len(own)):
                yield (features.draw(rng, family) for _ in range(_CASES_OF_A_BURST))

    def vary(self, rng: Random, case: Turn) -> Iterator[Turn]:
        return (features.vary(rng, case) for _ in range(_CASES_OF_A_BURST))

    def play(self, case: Turn, kind: str | None = None) -> Fault | None:
        if kind is None and any(map(case.has_all_of, self._avoided)):
            return None
        try:
            played = self._played(case)
        except Exception as error:
            self._avoided.append(Turn(case.family, (), 0))
            return Fault(OUR_FAULT, f"{case.family}: {type(error).__name__}: {error}"[:300])
        self.played += played is not None
        return Fault(field) if played and (field := played.wrong_field) else None

    def smaller(self, case: Turn) -> Iterator[Turn]:
        return features.smaller(case)

    def controls(self, case: Turn) -> Iterator[Turn]:
        """A server has one size of step, so a streamed control has the trigger's."""
        same_step = [each for each in features.smaller(case) if each.step in (0, case.step)]
        return iter(sorted(same_step, key=lambda each: (RESPONSES in each.features) != (RESPONSES in case.features)))

    def features(self, case: Turn) -> list[str]:
        return list(case.features)

    def facts(self, case: Turn, control: Turn | None) -> dict[str, Any]:
        from vllm.reasoning import ReasoningParserManager
        from vllm.tool_parsers import ToolParserManager

        family, trigger = families()[case.family], self._played(case)
        if "tools" in case.features or not family.reasoning:
            parser = ToolParserManager.get_tool_parser(family.tool)
        else:
            parser = ReasoningParserManager.get_reasoning_parser(family.reasoning)
        return {
            "parser": parser.__module__,
            "trigger": trigger,
            "control": control and self._played(control),
            "pieces": trigger and pieces_for_a_test(self._servers[case.family], case, trigger),
        }

    def is_like(self, kind: str, other: str) -> bool:
        return True  # one defect garbles different fields of different turns

    def avoid(self, case: Turn) -> None:
        self._avoided.append(case)

    def size(self, case: Turn) -> tuple[int, int, int]:
        return len(case.features), min(case.step, 2), case.step

    def sentence(self, example: Example) -> str:
        turn = self.read(example.case)
        needs = [_phrase(feature) for feature in turn.features]
        needs += ["text before it"] if {"text", "call"} <= set(turn.features) else []
        size = "in one piece" if turn.step == ALL_AT_ONCE else f"{turn.step} tokens at a time"
        delivery = ["a whole answer", "a stream"][turn.step] if turn.step < 2 else f"a stream that comes {size}"
        things = listed([*filter(None, needs), delivery])
        return f"With {turn.family}, given {things}, the client gets {_SYMPTOMS[example.kind]}."

    def has_the_cause_of(self, example: Example, first: Example) -> bool:
        return self._cause(example) == self._cause(first)

    def replay(self, example: Example, label: str, version: str) -> Reproducer:
        return reproducer(example, self.read(example.case), self.sentence(example), label)

    def was_predicted(self, example: Example, seen: Seen) -> bool:
        return prediction(Played(*example.facts["trigger"])) in seen.log

    def parts(self, read: Callable[[str], bytes | None]) -> set[str]:
        tables = [read(f"vllm/{folder}/__init__.py") or b"" for folder in ("tool_parsers", "reasoning")]
        return set(re.findall(r'"([\w-]+)": \(', b"".join(tables).decode()))

    def cells(self, case: Turn) -> tuple[str, list[str]]:
        return case.family, features.columns_of(case)

    def _cause(self, example: Example) -> tuple[Any, ...]:
        """Code that all parsers share handles some features, so a fault that needs one is taken to lie there."""
        turn = self.read(example.case)
        if set(STOPS) & set(turn.features):
            return STOPS
        if shared := {RESPONSES, *CHOICES, *CUTS, "thought hidden"} & set(turn.features):
            return frozenset(shared), turn.step > 0, example.kind
        return example.facts["parser"], min(turn.step, 2), "call" in turn.features, example.kind

    def _families(self, only: Sequence[str]) -> list[Family]:
        return [
            family
            for family in families().values()
            if family.tool in ("", *self._tools) and family.reasoning in ("", *self._reasoners)
            if not only or {family.tool, family.reasoning} & set(only)
        ]

    def _played(self, case: Turn) -> Played | None:
        if case.family not in self._servers or self._servers[case.family].is_dead:
            self._servers[case.family] = Server(families()[case.family])
        server = self._servers[case.family]
        self._after_start()
        steps = server.core.steps
        played = play(server, case)
        self.steps += server.core.steps - steps
        return played


def _is_named_like(family: Family, file: str) -> bool:
    """A guess at whom a patch concerns, which only decides what a short search tries first."""
    stem = re.sub(r"[\W_]", "", file.rpartition("/")[2])
    return any(name and stem.startswith(re.sub(r"[\W_]", "", name)[:5]) for name in (family.tool, family.reasoning))


def _phrase(feature: str) -> str:
    kind, _, name = feature.partition(" ")
    if feature in features.ARGUMENTS:
        return f"the argument {features.VALUES[name]!r}" if kind == "value" else f"an argument called {name!r}"
    if name in features.PHRASES:
        return f"the {kind} {features.PHRASES[name]!r}"
    return _PHRASES.get(feature, feature)
