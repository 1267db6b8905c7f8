"""`new`: a working notebook for a defect of the user's own."""

import re
from pathlib import Path

import nbformat

from ..builds.releases import known_releases
from ..builds.sources import find, name_of
from ..catalogue.entries import defects
from ..errors import InputError
from ..notebook.templating import notebook_from
from .reading import read_report
from .writing import EXAMPLE, TEMPLATES, gaps_in, server_notebook

_LARGEST_REPORT = 2**20


def new_notebook(name: str, vllm: str | None, server: bool, report: Path | None) -> tuple[Path, list[str]]:
    """Its path, and what is left for the user to fill in."""
    path = Path(name if name.endswith(".ipynb") else f"{name}.ipynb").expanduser()
    if not re.fullmatch(r"\w[\w .-]*", path.stem):
        raise InputError(f"{path.stem!r} cannot name a defect. Use letters, digits and dashes, as in my-defect.")
    if path.stem in defects():
        raise InputError(f"{path.stem} is a catalogued defect. Choose another name.")
    build, gaps = vllm and name_of(find(vllm)), []
    if report is not None:
        found = read_report(_text_of(report))
        notebook, gaps = server_notebook(path.stem, found, build), gaps_in(found, bool(build))
    elif server:
        notebook = server_notebook(path.stem, EXAMPLE, build)
    else:
        notebook = notebook_from(
            TEMPLATES / "engine.md.jinja", name=path.stem, build=build or str(known_releases()[-1])
        )
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("x", encoding="utf-8") as file:
            nbformat.write(notebook, file)  # type: ignore[no-untyped-call]
    except FileExistsError as error:
        raise InputError(f"{error.filename} exists already. Choose another name.") from None
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from None
    return path, gaps


def _text_of(report: Path) -> str:
    try:
        if report.stat().st_size > _LARGEST_REPORT:
            raise InputError(f"The report {report} is over the limit of {_LARGEST_REPORT >> 20} MiB.")
        text = report.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"Cannot read the report {report}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise InputError(f"The report {report} is not UTF-8 text. Save it as UTF-8.") from None
    if not text.strip():
        raise InputError(f"The report {report} is empty.")
    return text
