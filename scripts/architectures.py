"""Has vLLM generate from a miniature of each text architecture that transformers has a config for.

`make architectures` runs this through `check --miniature`. The arguments are the CSV file to write, and any model types
to limit it to.
"""

import contextlib
import csv
import json
import multiprocessing
import os
import shutil
import signal
import sys
import tempfile
import traceback
from pathlib import Path
from typing import Any

os.environ["VLLM_LOGGING_LEVEL"] = "CRITICAL"

import transformers
import vllm
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
from vllm.model_executor.models import registry

# vLLM reads these fields of released configs. transformers' defaults leave them out, so we chose likely values.
MORE_FIELDS: dict[str, dict[str, Any]] = json.loads(Path(__file__).with_suffix(".json").read_text())
# To save time. A miniature keeps the vocabulary that it is given.
VOCABULARY = {"vocab_size": 512, "vocab_size_per_layer_input": 512, "pad_token_id": 0, "eos_token_id": 2}
_SECONDS_EACH = 120


def write_config(model_type: str, architecture: str, folder: Path) -> None:
    config = transformers.AutoConfig.for_model(model_type).get_text_config()
    values = json.loads(config.to_json_string(use_diff=False))
    values |= {name: size for name, size in VOCABULARY.items() if name in values}
    values |= {"architectures": [architecture], "dtype": "bfloat16", **MORE_FIELDS.get(config.model_type, {})}
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(values))


def generate(model_type: str, architecture: str, scratch: Path) -> None:
    os.environ["WORKBOOK_MINIATURES"] = str(scratch / "miniatures")  # not worth keeping
    write_config(model_type, architecture, scratch / "model")
    llm = vllm.LLM(str(scratch / "model"), skip_tokenizer_init=True, max_model_len=64, max_num_seqs=2)
    greedy = vllm.SamplingParams(temperature=0, max_tokens=3, ignore_eos=True)
    [output] = llm.generate({"prompt_token_ids": list(range(5, 25))}, greedy, use_tqdm=False)
    assert len(output.outputs[0].token_ids) == 3


def attempt(model_type: str, architecture: str) -> list[str]:
    """In a process of its own, which may crash."""
    scratch = Path(tempfile.mkdtemp())
    if (child := os.fork()) == 0:
        signal.alarm(_SECONDS_EACH)
        why = ""
        try:
            generate(model_type, architecture, scratch)
        except Exception as error:
            traceback.print_exc()
            said = " ".join(str(error).replace(str(scratch), "").split())[:200]
            why = f"{type(error).__name__}: {said or traceback.extract_tb(error.__traceback__)[-1].line}"
        (scratch / "why").write_text(why)
        os._exit(0)
    os.waitpid(child, 0)
    why = (scratch / "why").read_text() if (scratch / "why").exists() else "it crashed or did not end"
    shutil.rmtree(scratch)
    print(f"ARCHITECTURE {model_type}: {why or 'generates'}")
    return [model_type, architecture, vllm.__version__, "no" if why else "yes", why]


def main(table: str, *only: str) -> None:
    from vllm.plugins import load_general_plugins

    # vLLM would start an interpreter to look at each class.
    registry._LazyRegisteredModel.inspect_model_cls = lambda model: registry._ModelInfo.from_model_cls(
        model.load_model_cls()
    )
    load_general_plugins()
    for module in ("v1.engine.core", "v1.worker.cpu_worker", "model_executor.models.llama"):
        with contextlib.suppress(ImportError):
            __import__(f"vllm.{module}")  # once, for all the forks
    pairs = sorted(MODEL_FOR_CAUSAL_LM_MAPPING_NAMES.items())
    pairs = [pair for pair in pairs if pair[1] in registry._TEXT_GENERATION_MODELS and (not only or pair[0] in only)]
    with multiprocessing.get_context("fork").Pool(len(os.sched_getaffinity(0))) as pool:
        rows = pool.starmap(attempt, pairs, chunksize=1)
    with Path(table).open("w") as file:
        csv.writer(file, lineterminator="\n").writerows(
            [["model_type", "architecture", "vllm", "generates", "why_not"], *rows]
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
