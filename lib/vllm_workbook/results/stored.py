"""Opens a result folder, which may be old, damaged or someone else's."""

from pathlib import Path

from pydantic import ValidationError

from ..errors import InputError
from ..system.files import sha256_of
from .result import Result


def open_result(folder: Path) -> Result:
    """Refuses a folder whose files are not the ones that the verdict was reached with."""
    if not (folder / "result.json").exists():
        inner = sorted(str(path.parent) for path in folder.glob("*/result.json"))
        hint = f"Did you mean {', '.join(inner)}?" if inner else "Give a folder that `run` or `check` wrote."
        raise InputError(f"{folder} has no result.json. {hint}")
    try:
        result = Result.load(folder)
    except ValidationError as error:
        problem = error.errors()[0]
        is_newer = problem["loc"] == ("format",)
        why = "a newer vllm-workbook wrote it" if is_newer else f"{problem['loc']}: {problem['msg']}"
        raise InputError(f"Cannot read {folder / 'result.json'}: {why}.") from None
    digests = result.files | {patch.path: patch.sha256 for patch in result.patches}
    if result.script and ".." in Path(result.script.name).parts:
        raise InputError(f"{folder / 'result.json'} names {result.script.name}, which is outside its folder.")
    for name in [*result.named_files(), *digests]:
        path = folder / name
        if not path.resolve().is_relative_to(folder.resolve()):
            raise InputError(f"{folder / 'result.json'} names {name}, which is outside its folder.")
        if not path.is_file():
            raise InputError(f"{path} is missing, and the verdict rests on it. Put it back, or run again.")
        if name in digests and sha256_of(path) != digests[name]:
            raise InputError(f"{path} has changed since the verdict was reached. Put it back, or run again.")
    return result


def script_files(folder: Path, result: Result) -> list[str]:
    """The script and its neighbours. The oldest results have no list of them."""
    if result.files:
        return sorted(name for name in result.files if name.startswith("script/"))
    paths = [path for path in (folder / "script").rglob("*") if path.is_file() and not path.is_symlink()]
    return sorted(str(path.relative_to(folder)) for path in paths if "__pycache__" not in path.parts)
