"""The models that a case runs on, and the right answers for them."""

import hashlib
import inspect
import json
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..catalogue.entries import Defect
from ..errors import InputError, SetupError
from ..experiment.experiment import Experiment
from ..inside.miniature.making import build_miniature
from ..inside.miniature.shrinking import shrink
from ..inside.models.counting import PROMPT_TOKENS, build_counting_model
from ..inside.models.majority import build_majority_model
from ..inside.models.pets import build_adapters, build_pet_model
from ..inside.models.reciting import build_reciting_model
from ..inside.models.reference import write_reference
from ..inside.models.untrained import build_untrained_model, build_window_model
from ..results.scenario import Recipe
from ..runner.devices import Device
from ..runner.job import Engine, Job
from ..runner.run import run
from ..system.files import made_once
from ..system.hub import fetch, hub_id_of

Request = dict[str, Any]
MINIATURE = "miniature:"
_PREPARATION_SECONDS = 1800  # not the arms' limit: a user who shortens that still wants a model


def request(name: str, prompt_tokens: int, max_tokens: int, *, step: int = 0, priority: int = 0) -> Request:
    """A request for `inside.drive`. Its prompt is random tokens, seeded by its name and length.

    Args:
        name: What answers and traces call it.
        prompt_tokens: The length of its prompt.
        max_tokens: The length of its answer.
        step: The engine step before which it arrives.
        priority: Under priority scheduling, a lower number goes first.
    """
    if min(prompt_tokens, max_tokens) < 1 or step < 0:
        raise InputError(f"The request {name!r} needs a prompt, an answer of at least one token, and a step from 0.")
    prompt = random.Random(f"{name}/{prompt_tokens}").choices(PROMPT_TOKENS, k=prompt_tokens)
    return {"name": name, "prompt": prompt, "max_tokens": max_tokens, "step": step, "priority": priority}


@dataclass(frozen=True)
class Model:
    path: str
    _tokens: dict[tuple[tuple[int, ...], int], list[int]]

    def engine(self, **arguments: Any) -> Engine:
        """vLLM's engine arguments for this model: float32, no tokenizer and four requests at a time, then yours."""
        return Engine(model=self.path, dtype="float32", skip_tokenizer_init=True, max_num_seqs=4) | arguments

    def answers(self, requests: Sequence[Request]) -> dict[str, Any]:
        """What `inside.drive` must return for these requests: transformers' greedy tokens."""
        try:
            return {r["name"]: {"tokens": self._tokens[_key(r)], "finish": "length"} for r in requests}
        except KeyError:
            raise InputError("A request has changed since the model was made. Run that cell again.") from None


def _key(request: Request) -> tuple[tuple[int, ...], int]:
    return tuple(request["prompt"]), request["max_tokens"]


def chosen_model(name: str, defect: Defect) -> Path | None:
    """The folder for a `model` parameter, or None for a tiny model."""
    if name == "upstream":
        if defect.upstream_model is None:
            raise InputError(f"The report of {defect.id} names no model that runs on stock vLLM. Give a Hub id.")
        name = defect.upstream_model
    if name.startswith(MINIATURE):
        return fetch(name.removeprefix(MINIATURE), "config.json", with_weights=False)
    return None if name == "tiny" else fetch(name, "config.json")


def chosen_adapters(names: Sequence[str], model: str, defect: Defect) -> list[Path]:
    """The folders for an `adapters` parameter, or none if they are to be made."""
    names = names or (defect.upstream_adapters if model == "upstream" else [])
    return [fetch(name, "adapter_config.json") for name in names]


class Models:
    """Each `name` is "tiny", "upstream", a Hugging Face Hub id or a folder."""

    def __init__(self, experiment: Experiment, defect: Defect) -> None:
        self._experiment, self._defect = experiment, defect
        self._recipes: dict[str, Recipe] = {}

    def for_requests(self, name: str, requests: Sequence[Request], *, tiny: str) -> Model:
        """A model, with transformers' answers to the requests.

        Args:
            name: "tiny", "upstream" (the model of the report), a Hugging Face Hub id or a folder.
                Put "miniature:" before an id or a folder for a small model of that architecture.
            requests: Every request that an arm will send.
            tiny: Which tiny model to make: "llama", "lfm2", "lfm2-deep", "lfm2-random", "gemma4", "window"
                or "majority".

        Returns:
            A model with a `path` for the engine, and `answers(requests)` for `expect`.
        """
        untrained = {
            "majority": build_majority_model,
            "lfm2-random": build_untrained_model,
            "window": build_window_model,
        }
        recipe: Any = [untrained[tiny]] if tiny in untrained else [build_counting_model, tiny, list(requests)]
        folder = self._chosen(name) or self._built(*recipe)
        self._note("Model", f"tiny {tiny}" if name == "tiny" else name, [folder])
        answers = self._built(write_reference, str(folder), list(requests), depends_on=_files_hash([folder], "*"))
        tokens = json.loads((answers / "tokens.json").read_text())
        return Model(str(folder), dict(zip(map(_key, requests), tokens, strict=True)))

    def with_adapters(self, name: str, adapters: Sequence[str], *, words: Sequence[str]) -> tuple[str, list[str]]:
        """A model, and one LoRA adapter for each word.

        Args:
            name: "tiny", "upstream" (the model of the report), a Hugging Face Hub id or a folder.
                Put "miniature:" before an id or a folder for a small model of that architecture.
            adapters: Hub ids or folders. If it is empty, adapters are made.
            words: What each adapter that is made will say.

        Returns:
            The model's folder, and a list of the adapters' folders.
        """
        folder = self._chosen(name) or self._built(build_pet_model)
        self._note("Model", "tiny llama" if name == "tiny" else name, [folder])
        paths = chosen_adapters(adapters, name, self._defect)
        if paths and len(paths) != len(words):
            raise InputError(f"This notebook needs {len(words)} adapters, and was given {len(paths)}.")
        label = ", ".join(adapters) or (name if paths else "made for this model")
        if not paths:
            made = self._built(build_adapters, str(folder), list(words), depends_on=_files_hash([folder], "*"))
            paths = [made / word for word in words]
        self._note("Adapters" if len(paths) < 4 else f"{len(paths)} adapters", label, paths)
        return str(folder), [str(path) for path in paths]

    def reciting(self, pieces: Sequence[str], *, after: str) -> str:
        """The folder of a tiny model that gives one answer to every chat.

        Args:
            pieces: The answer's tokens. There may be up to 60, and no two may be the same.
            after: One more token, with which its chat template ends.
        """
        if len({after, *pieces}) != len(pieces) + 1 or len(pieces) > 60:
            raise InputError(
                "A reciting model takes up to 60 pieces, which must differ from each other and from `after`."
            )
        folder = self._built(build_reciting_model, after, list(pieces))
        self._note("Model", "tiny reciting llama", [folder])
        return str(folder)

    def _chosen(self, name: str) -> Path | None:
        folder = chosen_model(name, self._defect)
        if folder is None or not name.startswith(MINIATURE):
            return folder
        original, rules = hub_id_of(folder) or str(folder), Path(inspect.getfile(shrink)).parent
        inputs = _files_hash([folder], "*.json") + _files_hash([rules], "*.py")
        made = self._built(build_miniature, original, depends_on=inputs)
        if not any(made.glob("*.safetensors")):
            raise InputError(f"transformers cannot build {original}, so nothing could give the right answers.")
        return made

    def _note(self, what: str, name: str, folders: list[Path]) -> None:
        for folder in folders:
            if hub_id := hub_id_of(folder):
                self._recipes[str(folder)] = Recipe(hub_id=hub_id, revision=folder.name)
            if confinement := self._experiment.stock.confinement:
                confinement.allow_model(folder)
        self._experiment.result.environment[what] = (
            f"{name}; weights' SHA-256 {_files_hash(folders, '*.safetensors', '*.bin')}"
        )

    def _built(self, builder: Callable[..., None], *arguments: Any, depends_on: str = "") -> Path:
        """The folder that `builder` fills, made once for each version of it, its inputs and the build."""
        source = Path(inspect.getfile(builder)).read_text()
        recipe = [source, builder.__name__, arguments, self._experiment.stock.key, depends_on]
        made = made_once("models", recipe, lambda folder: self._prepare(builder, folder, *arguments))
        self._recipes[str(made)] = Recipe(
            module=builder.__module__, builder=builder.__name__, arguments=list(arguments)
        )
        return made

    def _prepare(self, function: Callable[..., None], *arguments: Any) -> None:
        job, log = Job.of(function, *arguments, uses_vllm=False), self._experiment.records.new_log(function.__name__)
        # Our own code, which imports no vLLM, and writes to the cache.
        ran = run(job, self._experiment.stock.confined(None), Device("cpu"), log, _PREPARATION_SECONDS)
        self._experiment.records.keep_log(log)
        if ran.ending != "returned":
            raise SetupError(f"The model could not be prepared: {ran.detail} (see logs/{log.name})")


def _files_hash(folders: list[Path], *patterns: str) -> str:
    digest = hashlib.sha256()
    paths = [path for folder in folders for pattern in patterns for path in sorted(folder.glob(pattern))]
    for path in filter(Path.is_file, paths):
        with path.open("rb") as file:
            hashlib.file_digest(file, lambda: digest)
    return digest.hexdigest()
