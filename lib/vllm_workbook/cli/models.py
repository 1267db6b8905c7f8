"""`doctor --model`: can this model run here?"""

import csv
import json
from pathlib import Path

from ..errors import InputError
from ..inside.miniature.fitting import download_size, loaded_size
from ..inside.process.limits import available_memory
from ..runner.devices import survey
from ..system.hub import fetch
from ..system.locations import DATA


def answer_for(model: str) -> int:
    """The status is 1 if the sweep found that its architecture does not generate on CPU, and there is no GPU."""
    with (DATA / "architectures.csv").open() as table:
        rows = list(csv.DictReader(table))
    known = [row for row in rows if model in (row["architecture"], row["model_type"]) and not Path(model).is_dir()]
    if not known:
        known = _describe(model, rows)
    on_gpu = survey("auto").kind == "cuda"
    if not known:
        print(f"The table has only the text architectures of vLLM {rows[0]['vllm']}, and this is not among them.")
        print(f"To find out if it runs: vllm-workbook check --vllm latest --miniature --serve 'vllm serve {model}'")
        return 0
    row = max(known, key=lambda row: row["generates"])
    what = "generates" if row["generates"] == "yes" else "does not generate"
    why = "." if row["generates"] == "yes" else f": {row['why_not']}"
    print(f"A miniature of {row['architecture']} {what} on CPU with vLLM {row['vllm']}{why}")
    if on_gpu:
        print("This machine has a GPU, which the table does not cover.")
    return int(row["generates"] != "yes" and not on_gpu)


def _describe(model: str, rows: list[dict[str, str]]) -> list[dict[str, str]]:
    """Print what its own files say, and give its rows."""
    folder = fetch(model, "config.json", with_weights=False)
    try:
        config = dict(json.loads((folder / "config.json").read_bytes()))
    except (ValueError, TypeError):
        raise InputError(f"The config.json of {model} is not a JSON object.") from None
    architectures = config.get("architectures") or []
    print(f"{model} is a {' or '.join(architectures) or 'model that names no architecture'}.")
    size = download_size(model) or sum(path.stat().st_size for path in folder.glob("*.safetensors"))
    if size:
        loaded = loaded_size(size, config.get("dtype", config.get("torch_dtype")), "auto")
        advice = "so give --miniature" if loaded > available_memory() else "which fits in this machine's memory"
        print(f"It has {size / 1e9:.1f} GB of weights, {advice}.")
    if "quantization_config" in config:
        print("It is quantised, which needs a GPU. --miniature drops the quantisation.")
    return [row for row in rows if row["architecture"] in architectures]
