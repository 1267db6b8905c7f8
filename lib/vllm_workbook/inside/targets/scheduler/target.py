"""vLLM's real engine core plays workloads, with a ledger in the model's place."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from random import Random
from types import ModuleType
from typing import Any

from ...hunt.faults import OUR_FAULT, Fault, crash, time_limit
from ...hunt.target import Example, Gaps, Reproducer, Round, Seen, Target
from ...replacing import why_broken
from ...seams import Part
from ...words import listed
from . import causes, drawing, engines, shrinking
from .causes import SYMPTOMS
from .models import MODELS
from .playing import Game
from .script import script_for
from .states import watch_releases
from .workloads import ROOMY, Request, Workload

_WORKLOADS_OF_A_BURST, _STEPS_OF_A_BURST = 30, 500
_TRACE_EVERY = 16  # a trace nearly doubles a workload's time


class Scheduler(Target[Workload]):
    name = "scheduler"
    summary = (
        "vLLM's engine core plays random workloads, and a ledger checks each cache slot that is read. "
        "It never tries pipeline parallelism, multimodal input, structured output or draft models."
    )
    since = "0.28.0"
    code: tuple[str, ...] = ("vllm/v1/core/", "vllm/v1/engine/core.py", "vllm/v1/request.py", "vllm/config/")
    watched: tuple[str, ...] = ("vllm.v1.core.",)
    is_default = True
    engines = engines.Engines()
    drawing: ModuleType = drawing  # it has draw_engine, draw_requests and vary

    def read(self, fields: Any) -> Workload:
        return Workload.from_json(fields)

    def prepare(self, after_start: Callable[[], None]) -> None:
        self._after_start = after_start
        engines.prepare()

    def gaps(self, only: Sequence[str]) -> Gaps:
        """vLLM refuses many of the drawn settings, which must not hide that it refuses a model."""
        gaps, models = Gaps(), engines.models_of_this_build()
        for name, model in MODELS.items():
            played = self.played
            if model.checkpoints and (why := why_broken(Part.HUNT_CHECKPOINTS)):
                gaps.failures[model.words] = why
            elif name not in models:
                gaps.limits[model.words] = "this build has no layer that saves checkpoints"
            elif fault := self.play(self._plainest(name)):
                if fault.kind == OUR_FAULT:
                    why = fault.detail.partition(": ")[2]
                    gaps.failures[model.words] = f"the search cannot follow this build ({why})"
            elif self.played == played:
                gaps.failures[model.words] = "vLLM refuses to start it"
        return gaps

    def draw(self, rng: Random, plan: Round) -> Iterator[Iterator[Workload]]:
        models, settings = engines.models_of_this_build(), engines.settings_of_this_build()
        while True:
            yield self._burst(self.drawing.draw_requests, rng, self.drawing.draw_engine(rng, models, settings))

    def vary(self, rng: Random, case: Workload) -> Iterator[Workload]:
        return self._burst(self.drawing.vary, rng, case)

    def play(self, case: Workload, kind: str | None = None) -> Fault | None:
        is_traced = kind == "broken invariant" or (kind is None and self.played % _TRACE_EVERY == 0)
        game, self.states = None, set()
        try:
            if core := self.engines.start(case):
                self._after_start()
                watch_releases(core.scheduler, self.states)
                game = Game(core, case, self.engines.idle_steps)
                with time_limit():
                    game.play(is_traced)
        except Fault as fault:
            return fault.with_traceback(None)
        except Exception as error:
            found = crash(error, self.engines.ledger)
            return Fault(OUR_FAULT, f"{MODELS[case.model].words}: {found.detail}") if found.kind == OUR_FAULT else found
        finally:
            if game:
                self.played += 1
                self.steps += game.steps
        return None

    def smaller(self, case: Workload) -> Iterator[Workload]:
        yield from shrinking.fewer_parts(case)
        yield from shrinking.plainer_engine(case)
        yield from shrinking.lower_numbers(case)

    def controls(self, case: Workload) -> Iterator[Workload]:
        """On the same engine, and the closest first, so that a control uses all that the trigger uses."""
        if case.spare_blocks < ROOMY:
            yield case._replace(spare_blocks=ROOMY)
        yield from sorted([*shrinking.lower_numbers(case), *shrinking.fewer_parts(case)], key=self.size, reverse=True)

    def features(self, case: Workload) -> list[str]:
        return causes.needs_of(case)

    def tried_by(self, case: Workload) -> list[str]:
        return list({MODELS[case.model].words, *case.settings, *self.features(case)})

    def facts(self, case: Workload, control: Workload | None) -> dict[str, Any]:
        with contextlib.suppress(Exception):  # the fault may be in the engine's start
            return {"smallest_pool": self.engines.smallest_pool(case)}
        return {"smallest_pool": None}

    def retry(self, kind: str, case: Workload, facts: dict[str, Any]) -> str | None:
        theirs, ours = facts.get("smallest_pool"), self.facts(case, None)["smallest_pool"]
        if theirs is not None and ours is not None:
            # One more block cures many faults by luck. It is a cure only for a request that did not fit by itself.
            spare = theirs + case.spare_blocks - ours
            if spare < 0 and len(case.requests) > 1:
                return kind
            case = case._replace(spare_blocks=max(0, spare))
        return super().retry(kind, case, facts)

    def size(self, case: Workload) -> tuple[int, int, int]:
        return len(self.features(case)), len(case.requests), sum(map(sum, case.requests))

    def sentence(self, example: Example) -> str:
        symptom = SYMPTOMS[example.kind][0] if example.kind in SYMPTOMS else f"the engine raises {example.kind}"
        return f"With {listed(example.needs or ['ordinary requests'])}, {symptom}."

    def has_the_cause_of(self, example: Example, first: Example) -> bool:
        return causes.has_the_cause_of(example, first)

    def replay(self, example: Example, label: str, version: str) -> Reproducer:
        arguments = self.engines.arguments(self.read(example.case))
        return self._reproducer(example, script_for(example, self.sentence(example), arguments, label, version), {})

    def was_predicted(self, example: Example, seen: Seen) -> bool:
        check = SYMPTOMS[example.kind][1] if example.kind in SYMPTOMS else None
        if seen.check:
            return check is not None and seen.check.startswith(check)
        # Where the ledger notices a bad step, a real runner may raise. On CPU, other crashes there may be CPU mode's.
        if seen.file.startswith(("vllm/v1/worker/", "vllm/lora/")) and check == "wrong answer":
            return example.kind == "bad order" or seen.device == "cuda"
        return example.kind == seen.crash

    def needs_a_control(self, example: Example) -> bool:
        return example.kind in SYMPTOMS

    def _reproducer(self, example: Example, script: str, files: dict[str, str]) -> Reproducer:
        """Where stock is healthy, stock is the control."""
        control = ["control"] if example.control and example.on_stock else None
        return Reproducer(script, {"trace": True, "control": control}, files)

    def _plainest(self, model: str) -> Workload:
        return Workload(model, {}, ROOMY, (Request(step=0, text=0, length=40, max_tokens=2),))

    def _burst(self, make: Callable[[Random, Workload], Workload], rng: Random, start: Workload) -> Iterator[Workload]:
        last_step = self.steps + _STEPS_OF_A_BURST  # or engines with tiny chunks would take most of the time
        for _ in range(_WORKLOADS_OF_A_BURST):
            if self.steps < last_step:
                yield make(rng, start)
