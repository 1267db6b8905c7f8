"""`new`: a working notebook for a defect of the user's own."""

import json
import re
from pathlib import Path

from ..builds.sources import find, name_of
from ..catalogue.entries import defects
from ..errors import InputError
from ..system.locations import PACKAGE


def new_notebook(name: str, vllm: str) -> Path:
    path = Path(name if name.endswith(".ipynb") else f"{name}.ipynb").expanduser()
    if not re.fullmatch(r"\w[\w .-]*", path.stem):
        raise InputError(f"{path.stem!r} cannot name a defect. Use letters, digits and dashes, as in my-defect.")
    if path.stem in defects():
        raise InputError(f"{path.stem} is a catalogued defect. Choose another name.")
    values = {"NAME": path.stem, "BUILD": json.dumps(name_of(find(vllm)))[1:-1]}
    template = (PACKAGE / "cli/templates/new.ipynb").read_text(encoding="utf-8")
    text = re.sub("@(NAME|BUILD)@", lambda found: json.dumps(values[found[1]])[1:-1], template)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except FileExistsError as error:
        raise InputError(f"{error.filename} exists already. Choose another name.") from None
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from None
    return path
