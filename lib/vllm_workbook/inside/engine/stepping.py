"""Feeds a workload to an engine one step at a time, so that arrivals and stalls do not depend on a clock."""

import itertools
from typing import Any

from ..compat import suffixes_request_ids
from ..events import Stalled, emit
from .progress import Progress


def scheduler_of(engine: Any) -> Any:
    return engine.engine_core.engine_core.scheduler


def name_of(request: Any) -> str:
    """The name that the request was added under; newer releases give its id a random suffix."""
    request_id: str = request.request_id
    return request_id.rpartition("-")[0] if suffixes_request_ids() else request_id


def drive(engine: Any, requests: list[dict[str, Any]], patience: int = 100) -> dict[str, Any]:
    """Step an engine through a workload, with greedy sampling.

    Args:
        engine: An `LLMEngine` in this process.
        requests: Made with `request`.
        patience: After this many steps without progress, report a stall and abort what is left.

    Returns:
        Each request's `tokens` and `finish` reason, by its name. One that stalled has no finish reason.
    """
    from vllm import SamplingParams

    answers: dict[str, Any] = {request["name"]: {"tokens": [], "finish": None} for request in requests}
    if len(answers) != len(requests):
        raise ValueError("two requests of one workload share a name")
    scheduler = scheduler_of(engine)
    progress = Progress()
    last_arrival = max(request["step"] for request in requests)
    last_progress = 0
    for step in itertools.count():
        for request in requests:
            if request["step"] == step:
                params = SamplingParams(
                    temperature=0,
                    max_tokens=request["max_tokens"],
                    ignore_eos=True,
                    stop_token_ids=request.get("stop_tokens"),
                    prompt_logprobs=request.get("prompt_logprobs"),
                )
                prompt = {"prompt_token_ids": request["prompt"]}
                engine.add_request(request["name"], prompt, params, priority=request["priority"])
                last_progress = step
        if not engine.has_unfinished_requests():
            if step >= last_arrival:
                break
            continue
        for output in engine.step():
            [completion] = output.outputs
            answer = {"tokens": list(completion.token_ids), "finish": completion.finish_reason}
            if answer != answers[output.request_id]:
                answers[output.request_id], last_progress = answer, step
        if progress.advance({name_of(each): each.num_computed_tokens for each in scheduler.requests.values()}):
            last_progress = step
        if step - last_progress >= patience and step >= last_arrival:
            stuck = [name for name, answer in answers.items() if answer["finish"] is None]
            where = " and ".join(f"{name!r} at {progress.furthest[name]}" for name in stuck[:3])
            others = f", and {len(stuck) - 3} more requests" if len(stuck) > 3 else ""
            emit(Stalled(f"no progress for {patience} steps: {where} computed tokens{others}"))
            engine.abort_request(stuck)
            engine.step()  # lets the model runner forget them
            break
    return answers
