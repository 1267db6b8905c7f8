"""Plays a workload on an engine core over the ledger, and says what went wrong."""

import functools
import itertools
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from ...engine.invariants import find_violations, rows_of
from ...engine.progress import Progress
from ...engine.tracer import trace_in_memory
from ...hunt.faults import Fault
from .ledger import answer
from .workloads import Request, Workload, turns_of

_FUTILE_STEPS = 300  # more than it takes to compute the longest request again, a token at a time


@functools.cache
def _sampling(max_tokens: int, stops: tuple[int, ...], skips_cache: bool) -> Any:
    from vllm import SamplingParams

    options = {"stop_token_ids": list(stops), "skip_reading_prefix_cache": skips_cache}
    return SamplingParams(temperature=0, max_tokens=max_tokens, **options)


class Game:
    def __init__(self, core: Any, workload: Workload, idle_steps: int) -> None:
        self._core, self._workload, self._idle_steps = core, workload, idle_steps
        self._agenda: dict[int, list[Callable[[], object]]] = defaultdict(list)
        self._arrivals = itertools.count()
        self._right: dict[str, list[int]] = {}
        self._texts: dict[str, list[int]] = {}
        self._tokens: dict[str, list[int]] = defaultdict(list)
        self._hits: dict[str, int] = {}
        self.steps = 0
        for number, request in enumerate(workload.requests):
            self._plan(str(number), request)
        for reset in workload.resets:
            self._agenda[reset.step].append(functools.partial(core.reset_prefix_cache, bool(reset.preempts)))

    def play(self, traced: bool) -> None:
        entries = trace_in_memory(self._core.scheduler) if traced else []
        self._step_to_the_end()
        self._check_answers()
        self._check_salts()
        pool = self._core.scheduler.kv_cache_manager.block_pool
        if pool.get_num_free_blocks() != pool.num_gpu_blocks - 1:  # one is the null block
            raise Fault("leak", f"{pool.get_num_free_blocks()} of {pool.num_gpu_blocks - 1} blocks are free at the end")
        # A session that waits for input holds others up by design, and real stalls were looked for above.
        broken = [each for each in find_violations(rows_of(entries)) if "progress" not in each.invariant]
        if broken:
            raise Fault("broken invariant", broken[0].detail)

    def _plan(self, name: str, request: Request) -> None:
        turns, stops = turns_of(request, self._workload.setting("max_model_len"), answer)
        self._right[name] = [token for turn in turns for token in turn.right]
        self._texts[name] = turns[-1].context + turns[-1].right
        sampling = _sampling(request.max_tokens, tuple(stops), bool(request.skips_cache))
        is_session = bool(request.further_turns)
        inputs = [(turn.step, turn.sent, is_session) for turn in turns]
        if is_session:  # an input that is not resumable closes it
            inputs.append((turns[-1].step + request.turn_gap, [0], False))
        abort = request.step + request.aborted_after
        for step, tokens, resumable in inputs:
            if not request.aborted_after or step < abort:
                self._agenda[step].append(functools.partial(self._add, name, request, tokens, sampling, resumable))
        if request.aborted_after:
            self._agenda[abort].append(functools.partial(self._core.abort_requests, [name]))

    def _add(self, name: str, request: Request, tokens: list[int], sampling: Any, resumable: bool) -> None:
        from vllm.lora.request import LoRARequest
        from vllm.v1.engine import EngineCoreRequest

        adapter = f"adapter-{request.adapter}"
        adapter_name = "adapter" if self._workload.one_adapter_name else adapter
        message = EngineCoreRequest(
            request_id=name,
            prompt_token_ids=list(tokens),
            mm_features=None,
            sampling_params=sampling,
            pooling_params=None,
            arrival_time=next(self._arrivals),
            lora_request=LoRARequest(adapter_name, request.adapter, adapter) if request.adapter else None,
            cache_salt=f"salt-{request.salt}" if request.salt else None,
            data_parallel_rank=None,
            priority=request.priority,
            resumable=resumable,
        )
        self._core.add_request(*self._core.preprocess_add_request(message))

    def _step_to_the_end(self) -> None:
        core, scheduler, ledger = self._core, self._core.scheduler, self._core.model_executor
        progress, last_progress, last_work = Progress(), 0, 0
        for step in itertools.count():
            for action in self._agenda.pop(step, ()):
                action()
                last_progress = last_work = step
            if not (scheduler.requests or scheduler.has_requests() or core.batch_queue):
                if self._agenda:
                    continue
                return
            busy_before = ledger.busy_steps
            answered = self._step()
            if ledger.busy_steps > busy_before:
                last_work = step
            if (
                progress.advance({name: each.num_computed_tokens for name, each in scheduler.requests.items()})
                or answered
            ):
                last_progress = step
            if not self._agenda and step - last_work > self._idle_steps:
                raise Fault("stall" if scheduler.has_unfinished_requests() or scheduler.requests else "never idle")
            if not self._agenda and step - last_progress > _FUTILE_STEPS:
                raise Fault("livelock", "the same tokens are computed again and again")

    def _step(self) -> bool:
        """Whether any token came back."""
        self.steps += 1
        outputs, executed = self._core.step_fn()
        self._core.post_step(model_executed=executed)
        answered = False
        for output in outputs[0].outputs if outputs else ():
            name, tokens = output.request_id, self._tokens[output.request_id]
            tokens += output.new_token_ids
            answered = answered or bool(output.new_token_ids)
            if len(tokens) > len(self._right[name]):
                raise Fault("wrong length", f"request {name} gets more than {len(self._right[name])} tokens")
            if output.prefill_stats:
                self._hits.setdefault(name, output.prefill_stats.num_cached_tokens)
        return answered

    def _check_answers(self) -> None:
        for (name, right), request in zip(self._right.items(), self._workload.requests, strict=True):
            tokens = self._tokens[name]
            if tokens != right[: len(tokens)]:
                raise Fault("wrong tokens", f"request {name} gets {tokens}, not {right}")
            if len(tokens) < len(right) and not request.aborted_after:
                raise Fault("wrong length", f"request {name} gets {len(tokens)} tokens, not {len(right)}")

    def _check_salts(self) -> None:
        """A hit on another salt's blocks gives the right answer, and tells a stranger what was asked."""
        salts = {str(number): request.salt for number, request in enumerate(self._workload.requests)}
        for name, hit in self._hits.items():
            sources = [text for other, text in self._texts.items() if other != name and salts[other] == salts[name]]
            if hit and any(salts.values()) and all(text[:hit] != self._texts[name][:hit] for text in sources):
                raise Fault("foreign hit", f"request {name} finds {hit} tokens that no request with its salt has sent")
