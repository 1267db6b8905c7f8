"""A confined script runs in a copy of its files, and sees no others."""

import ast
import contextlib
import re
import shutil
import tempfile
from pathlib import Path

from ..confining.confinement import Confinement, is_a_model
from ..errors import InputError
from .source import Script

_MOST_BYTES = 2**30
_WORD = re.compile(r"(?<![\w/.])(?:\./)?(\w[\w./-]{0,200})")


def give(script: Script, confinement: Confinement) -> Path:
    """A folder with the script, the files beside it that it names or imports, and those that the user listed."""
    given = Path(tempfile.mkdtemp(dir=confinement.given))
    if script.tree:
        shutil.copytree(script.tree, given, dirs_exist_ok=True)
    else:
        (given / script.name).write_text(script.text, encoding="utf-8")
    texts = [script.text, *script.arguments, script.staging.serve or ""]
    wanted = {name: script.cwd / name for name in script.staging.files}
    room = _MOST_BYTES
    for text in texts:  # which grows, since a helper may name further files
        beside = {name: script.root / name for name in _names_in(text)} if script.has_client else {}
        for name, path in (beside | wanted).items():
            copy = given / name
            if copy.exists() or not (path.is_file() or is_a_model(path)):
                continue
            copy.parent.mkdir(parents=True, exist_ok=True)
            if path.is_dir():
                confinement.allow_model(path)
                copy.symlink_to(path)
            else:
                if (room := room - path.stat().st_size) < 0:
                    raise InputError(
                        f"A confined script gets copies of its files, and they are over {_MOST_BYTES >> 30} GiB."
                    )
                shutil.copy(path, copy)
                if path.suffix in (".py", ".sh", ".json", ".yaml", ".yml"):
                    texts.append(path.read_text(encoding="utf-8", errors="replace"))
    confinement.allow_models_in(texts)
    return given


def named_in(words: list[str], folder: Path) -> list[str]:
    """The files and models under the folder that these words name."""
    names = (name for word in words for name in _names_in(word))
    return [name for name in dict.fromkeys(names) if (folder / name).is_file() or is_a_model(folder / name)]


def _names_in(text: str) -> list[str]:
    names = [word.rstrip("./") for word in _WORD.findall(text)]
    with contextlib.suppress(SyntaxError, ValueError):
        for node in ast.walk(ast.parse(text)):
            if isinstance(node, ast.Import | ast.ImportFrom):
                for alias in node.names:
                    parts = [*(getattr(node, "module", None) or "").split("."), *alias.name.split(".")]
                    for end in range(len(parts)):
                        module = "/".join(filter(None, parts[: end + 1]))
                        names += [f"{module}.py", f"{module}/__init__.py"] if module else []
    # A script that lies in a checkout still gets the build's vLLM.
    return [name for name in names if not re.search(r"^vllm/|/\.|[^/]{256}", name)]
