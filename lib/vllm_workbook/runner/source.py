"""A user's script, as it is read from its file."""

import hashlib
import json
import os
import re
import subprocess
import tokenize
from dataclasses import asdict, dataclass, field
from pathlib import Path

from ..errors import InputError
from ..results.portable import NO_CLIENT
from .staging import Staging

SIZE_LIMIT = 2**20
_SHELL_START = re.compile(r"#!.*\b(ba|z|da)?sh\b")


@dataclass(frozen=True)
class Script:
    path: Path
    text: str
    arguments: tuple[str, ...]
    cwd: Path
    test_packages: tuple[str, ...] = ()  # given these, `path` is for pytest, whatever it holds
    selection: str = ""  # pytest's "::name"
    staging: Staging = field(default_factory=Staging)
    tree: Path | None = None  # for one of vLLM's own tests, the folder that holds tests/

    @classmethod
    def read(cls, path: Path, arguments: tuple[str, ...], cwd: Path) -> "Script":
        file, marks, test = str(path).partition("::")
        full = Path(os.path.abspath(cwd / Path(file).expanduser()))  # noqa: PTH100 - a link keeps its own name
        try:
            if full.stat().st_size > SIZE_LIMIT:
                raise InputError(f"The script {file} is over the limit of {SIZE_LIMIT >> 20} MiB.")
            if full.suffix == ".ipynb":
                raise InputError(f"{file} is a notebook. Export it first: jupyter nbconvert --to script {file}")
            with tokenize.open(full) as source:  # as Python would read it
                text = source.read()
        except OSError as error:
            raise InputError(f"Cannot read the script {file}: {error.strerror}.") from None
        except (SyntaxError, UnicodeDecodeError):
            text = "\0"
        if "\0" in text:
            raise InputError(f"The script {file} is not UTF-8 text, so it cannot run. Save it as UTF-8.")
        if not text.strip():
            raise InputError(f"The script {file} is empty.")
        script = cls(full, text, arguments, cwd, selection=marks + test)
        if script.is_shell:
            _check_syntax(file, text)
        return script

    @classmethod
    def without_client(cls, cwd: Path) -> "Script":
        return cls(cwd / NO_CLIENT, "# There is no client. The server only has to start.\n", (), cwd)

    @property
    def has_client(self) -> bool:
        return self.path.name != NO_CLIENT

    @property
    def is_shell(self) -> bool:
        return self.path.suffix in (".sh", ".bash") or bool(_SHELL_START.match(self.text))

    @property
    def root(self) -> Path:
        """The files that it reads under this folder are kept with the result."""
        return self.tree or self.path.parent

    @property
    def name(self) -> str:
        return str(self.path.relative_to(self.root))

    @property
    def fingerprint(self) -> str:
        facts: list[object] = [self.text, self.arguments]
        if self.selection or self.staging != Staging():
            facts += [self.selection, asdict(self.staging)]
        return hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:16]


def _check_syntax(file: str, text: str) -> None:
    """bash would run the lines before a mistake, and then exit as a failed check does."""
    done = subprocess.run(["bash", "-n", "-O", "extglob"], input=text.encode(), capture_output=True)
    if done.returncode:
        said = done.stderr.decode(errors="replace").partition("\n")[0].removeprefix("bash: ")
        raise InputError(f"bash cannot read {file}: {said}.")
