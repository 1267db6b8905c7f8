"""Finds the secrets in a result folder. One that is recognised anywhere is then removed everywhere."""

import re
from collections.abc import Callable
from pathlib import Path

from .redact import redactor, secret_arguments, secrets_in, shield_names
from .result import Result
from .scenario import FILE
from .stored import script_files


def redactor_for(folder: Path, result: Result) -> Callable[[str], str]:
    secrets = secret_arguments(result.script.arguments) if result.script else []
    if result.script and result.script.serve:
        secrets += secrets_in(result.script.serve) + secret_arguments(result.script.serve.split())
    logs = [name for name in result.named_files() if name.endswith(".log")]
    for name in [*script_files(folder, result), FILE, *logs]:
        if (folder / name).is_file():
            text = (folder / name).read_text(encoding="utf-8", errors="replace")
            text = shield_names(text) if name.endswith(".py") else text
            secrets += secrets_in(text.replace('\\"', '"') if name == FILE else text)
    clean = redactor(folder.resolve(), secrets=secrets)
    if result.script is None:
        return clean
    # Tracebacks say where the script lay, which need not be under the home folder.
    its_folder = re.compile(rf'(?<=File ")/[^"\n]*/(?={re.escape(result.script.name)}")')
    return lambda text: clean(its_folder.sub("", text))
