"""vLLM's real HTTP app and AsyncLLM, in this process. Only the engine core is ours, and it reads out a reply."""

import asyncio
import copy
import functools
import json
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from ...compat import find_moved
from ...replacing import instead, replace, require
from ...seams import CORE_CLIENT, Part
from .families import Family
from .model import files_of

_SECONDS_FOR_AN_ANSWER = 20


class Core:
    """Takes the place of the client of the engine core's process."""

    def __init__(self) -> None:
        self.resources = SimpleNamespace(engine_dead=False, stop_requested=False)
        self.reply: Callable[[Any], list[int]] = lambda _constraint: []
        self.step, self.steps = 1, 0
        self.constraint: Any = None  # on the last request's output
        self.is_unread: Callable[[], bool] = lambda: False
        self._speaking: dict[str, Iterator[Any]] = {}
        self._has_work = asyncio.Event()

    async def add_request_async(self, request: Any) -> None:
        self.constraint = request.sampling_params.structured_outputs
        self._speaking[request.request_id] = self._outputs(request)
        self._has_work.set()

    async def abort_requests_async(self, names: list[str]) -> None:
        for name in names:
            self._speaking.pop(name, None)

    async def get_output_async(self) -> Any:
        from vllm.v1.engine import EngineCoreOutputs

        while not self._speaking or self.is_unread():  # vLLM would merge the steps that its client has not yet read
            self._has_work.clear()
            await (asyncio.sleep(0) if self._speaking else self._has_work.wait())
        outputs = [next(each) for each in self._speaking.values()]
        await self.abort_requests_async([output.request_id for output in outputs if output.finished])
        self.steps += 1
        return EngineCoreOutputs(outputs=outputs)

    async def get_supported_tasks_async(self) -> tuple[str, ...]:
        return ("generate",)

    def shutdown(self, timeout: float | None = None) -> None:
        pass

    def _outputs(self, request: Any) -> Iterator[Any]:
        from vllm.v1.engine import EngineCoreOutput, FinishReason

        end = request.sampling_params.eos_token_id
        left = [*self.reply(self.constraint), end][: request.sampling_params.max_tokens]
        reason, size = FinishReason.STOP if left[-1] == end else FinishReason.LENGTH, 1  # a prefill gives one token
        while left:
            tokens, left, size = left[:size], left[size:], self.step
            yield EngineCoreOutput(request.request_id, tokens, finish_reason=None if left else reason)


@functools.cache
def _shared() -> tuple[Any, Any, asyncio.AbstractEventLoop]:
    """The option parser, the routes and the loop."""
    from vllm import ModelRegistry
    from vllm.model_executor.models.llama import LlamaForCausalLM

    require(Part.HUNT_FRONT_END, Part.ENGINES, Part.CPU_ENGINES)
    ModelRegistry.register_model("LlamaForCausalLM", LlamaForCausalLM)  # or vLLM starts an interpreter to look at it
    parser = find_moved("make_arg_parser")(find_moved("FlexibleArgumentParser")())
    return parser, find_moved("build_app")(parser.parse_args([]), ("generate",)), asyncio.new_event_loop()


class Server:
    def __init__(self, family: Family) -> None:
        parser, self._app, self._loop = _shared()
        self.folder = Path(tempfile.mkdtemp(), "model")
        self.folder.mkdir()
        for name, text in files_of(family).items():
            (self.folder / name).write_text(text)
        # vLLM writes the reasoning parser into a default, which the next family would share.
        options = copy.deepcopy(parser.parse_args(["--model", str(self.folder), "--enforce-eager", *family.options]))
        self._loop.run_until_complete(self._start(options))

    @property
    def is_dead(self) -> bool:
        return bool(self._engine.errored)

    def encode(self, text: str) -> list[int]:
        return list(self.tokenizer.encode(text, add_special_tokens=False))

    def post(self, path: str, body: dict[str, Any]) -> tuple[int, str, BaseException | None]:
        """The status, what was sent, and what the app raised."""
        self._app.state, self.core.constraint = self._state, None
        return self._loop.run_until_complete(self._post(path, body))

    async def _start(self, options: Any) -> None:
        from vllm import AsyncEngineArgs
        from vllm.v1.engine.async_llm import AsyncLLM

        self.core, self._state = Core(), type(self._app.state)(dict(self._app.state._state))
        arguments = AsyncEngineArgs.from_cli_args(options)
        arguments.disable_log_stats = True
        undo = replace(CORE_CLIENT, instead(lambda *_, **__: self.core))
        try:
            self._engine = AsyncLLM.from_engine_args(arguments)
        finally:
            undo()
        self._requests = self._engine.output_processor.request_states
        self.core.is_unread = lambda: any(each.queue.output is not None for each in self._requests.values())
        self.tokenizer = self._engine.renderer.tokenizer
        await find_moved("init_app_state")(self._engine, self._state, options, ("generate",))

    async def _post(self, path: str, body: dict[str, Any]) -> tuple[int, str, Exception | None]:
        inbox, sent = asyncio.Queue[Any](), list[Any]()
        inbox.put_nowait({"type": "http.request", "body": json.dumps(body).encode()})
        scope = {
            "type": "http",
            "asgi": {"spec_version": "2.4"},
            "method": "POST",
            "scheme": "http",
            "path": path,
            "query_string": b"",
            "headers": [(b"content-type", b"application/json")],
        }

        async def send(message: Any) -> None:
            sent.append(message)

        raised = None
        try:
            await asyncio.wait_for(self._app(scope, inbox.get, send), _SECONDS_FOR_AN_ANSWER)
        except Exception as error:  # Starlette answers with a 500 if it still can, and then raises
            raised = error
        if self.is_dead:
            return 0, "", raised or self._engine.dead_error
        await self._engine.abort(list(self._requests), internal=True)
        return sent[0]["status"] if sent else 0, b"".join(each.get("body", b"") for each in sent).decode(), raised
