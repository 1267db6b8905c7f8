"""The catalogued defects. Each is a folder in `defects/`, with a script in it or a notebook of the same name."""

import fnmatch
import functools
import tomllib
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..errors import InputError, unknown
from ..inside.compat import at_least, release_of
from ..system.locations import NOTEBOOKS, PACKAGE
from .parameters import declared

if TYPE_CHECKING:
    from ..builds.build import Build

UPSTREAM = "https://github.com/vllm-project/vllm"
VERDICT_ONLY = "VLLM_WORKBOOK_VERDICT_ONLY"  # how a matrix tells these notebooks to skip what they only explore


@dataclass(frozen=True)
class Defect:
    id: str
    title: str
    release: str
    report: int | None = None
    cause: str = ""  # in one sentence; a script's docstring says it instead
    fixes: list[int] = field(default_factory=list)  # upstream pull requests
    upstream_model: str | None = None
    upstream_adapters: list[str] = field(default_factory=list)
    patches_from: str | None = None  # another defect whose patches serve this one too
    needs: list[dict[str, str]] = field(default_factory=list)  # each a `feature`, and `text` that `files` then have
    cosmetic_hunks: list[str] = field(default_factory=list)  # FILE:LINE of those that the fix works without
    check: dict[str, Any] = field(default_factory=dict)  # for a script: more arguments of `Check`
    own_notebook: Path | None = None
    is_catalogued: bool = True

    @property
    def script(self) -> Path | None:
        return next(PACKAGE.glob(f"defects/{self.id}/script.*"), None) if self.is_catalogued else None

    @property
    def notebook(self) -> Path:
        """Of one that has no script."""
        return self.own_notebook or next(NOTEBOOKS.glob(f"[0-9][0-9]_{self.id.replace('-', '_')}.ipynb"))

    @property
    def appendix(self) -> Path | None:
        if self.script or not self.is_catalogued:
            return None
        path = NOTEBOOKS / "appendix" / self.notebook.name
        return path if path.exists() else None

    def missing_from(self, build: "Build") -> str:
        """The feature that the defect lives in, if this build's source shows that it has no such thing."""
        for need in self.needs:
            names = fnmatch.filter(build.sources(), need["files"])
            if not any(need["text"].encode() in (build.read(name) or b"") for name in names):
                return need["feature"]
        return ""

    def patch(self, name: str, version: str) -> Path:
        """`NAME.patch`, or the latest `NAME@RELEASE.patch` whose release is not after this one."""
        if not self.is_catalogued:
            raise InputError(f"{self.id} is not catalogued, so it has no patch called {name!r}.")
        folder = PACKAGE / "defects" / (self.patches_from or self.id)
        names = sorted({path.stem.partition("@")[0] for path in folder.glob("*.patch")})
        if name not in names:
            raise unknown("fix", name, names)
        since = {path.stem.partition("@")[2]: path for path in folder.glob(f"{name}@*.patch")}
        suitable = [release for release in since if at_least(version, release)]
        return since[max(suitable, key=release_of)] if suitable else folder / f"{name}.patch"


@functools.cache
def defects() -> dict[str, Defect]:
    found = [
        Defect(path.parent.name, **tomllib.loads(path.read_text())) for path in PACKAGE.glob("defects/*/defect.toml")
    ]
    found.sort(key=lambda defect: defect.id if defect.script else f"0{defect.notebook.name}")  # notebooks come first
    return {defect.id: defect for defect in found}


def notebook_defects() -> dict[str, Defect]:
    """Those with a notebook of their own."""
    return {name: defect for name, defect in defects().items() if not defect.script}


def find_defect(name: str) -> Defect:
    if name not in defects():
        raise unknown("defect", name, defects())
    return defects()[name]


def find_defect_or_notebook(name: str) -> Defect:
    path = Path(name).expanduser()
    if name in defects() or path.suffix != ".ipynb":
        return find_defect(name)
    for defect in notebook_defects().values():
        if defect.notebook.resolve() == path.resolve():
            return defect
    release = declared(path).get("vllm", (str, None))[1]
    if not isinstance(release, str):
        raise InputError(f'{name} has no cell tagged "parameters" that sets vllm. Make one with `vllm-workbook new`.')
    return Defect(path.stem, path.stem, release, own_notebook=path.absolute(), is_catalogued=False)
