"""A copy of vLLM's tests to run in: from a checkout, or from the release's source distribution."""

import difflib
import hashlib
import io
import shutil
import tarfile
import tempfile
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from urllib.error import HTTPError

from ..errors import InputError, SetupError
from ..system.files import made_once
from ..system.http import download
from ..system.progress import progress
from .apply import git_apply
from .build import Build
from .checkout import Checkout, committed_files
from .commit_wheels import CommitWheel
from .patches import Patch
from .releases import Release, index_entry, known_releases
from .sources import Amended, Source
from .uv import with_credentials

_PARTS = ("tests", "examples", "pyproject.toml")  # tests read the other two
_LARGEST_SDIST = 2**29


def tidy_paths(given: Sequence[str]) -> list[str]:
    """As pytest takes them at the top of vLLM's repository, however much of the path was typed."""
    paths = []
    for text in [given] if isinstance(given, str) else given:
        file, marks, test = text.partition("::")
        parts = PurePosixPath(file).parts
        if not parts or ".." in parts or (file.startswith("/") and "tests" not in parts):
            raise InputError(f"{text!r} is not under vLLM's tests/. Give a path such as tests/v1/core.")
        inner = parts[len(parts) - parts[::-1].index("tests") :] if "tests" in parts else parts
        paths.append("/".join(["tests", *inner]) + marks + test)
    if not paths:
        raise InputError("Name at least one of vLLM's test files.")
    return list(dict.fromkeys(paths))


def lay_tests(source: Source | Path, patches: list[Patch], paths: list[str], tree: Path) -> tuple[str, dict[str, bool]]:
    """Says where they are from, and for each test file that the patches change, whether the change applied."""
    origin, changed = _copy(source, tree), dict[str, bool]()
    for diff in (diff for patch in patches for diff in patch.tests):
        applied = not diff.refusal and git_apply(tree, diff.for_git()).returncode == 0
        is_there = (
            not (applied or diff.refusal) and not git_apply(tree, diff.for_git(), "--reverse", "--check").returncode
        )
        applied = applied or is_there
        changed[diff.name] = changed.get(diff.name, True) and applied
    for file in (path.partition("::")[0] for path in paths):
        if not (tree / file).exists():
            known = [str(path.relative_to(tree)) for path in tree.glob("tests/**/test_*.py")]
            close = [name for name in known if Path(name).name == Path(file).name]
            close = close or difflib.get_close_matches(file, known)
            hint = f" Did you mean {', '.join(close[:3])}?" if close else ""
            raise InputError(f"There is no {file} in {origin}.{hint}")
    return origin, changed


def check_tests(source: Source, patches: list[Patch], paths: list[str]) -> None:
    with tempfile.TemporaryDirectory(prefix="vllm-workbook-") as scratch:
        lay_tests(source, patches, paths, Path(scratch))


def _copy(source: Source | Path, tree: Path) -> str:
    if isinstance(source, Path):
        _copy_folder(source, tree)
        return f"the checkout {source.name}"
    while isinstance(source, Amended):
        source = source.base
    if isinstance(source, Checkout):
        if source.ref:
            for name, content in committed_files(source.folder, source.ref, list(_PARTS)).items():
                (tree / name).parent.mkdir(parents=True, exist_ok=True)
                (tree / name).write_bytes(content)
        else:
            _copy_folder(source.folder, tree)
        if (tree / "tests").is_dir():
            return f"the checkout {source.folder.name} ({source.commit})"
        source = source.release
    if isinstance(source, CommitWheel):
        raise InputError(f"The wheel of {source.label} has no tests. Give a checkout, as FOLDER@{source}.")
    if isinstance(source, Build):
        if (source.package.parent / "tests/conftest.py").exists() and (source.package.parent / "setup.py").exists():
            _copy_folder(source.package.parent, tree)
            return "the checkout that the interpreter imports vLLM from"
        if not (same := [release for release in known_releases() if str(release) == (source.stated or source.version)]):
            raise InputError(f"vLLM {source.label} is no release, so its tests are unknown. Give its checkout.")
        source = same[0]
    release = source
    _copy_folder(made_once("sources", [str(release), _PARTS], lambda folder: _fetch(release, folder)), tree)
    return f"the source distribution of vLLM {release}"


def _copy_folder(root: Path, tree: Path) -> None:
    for path in (root / part for part in _PARTS):
        if path.is_dir():
            ignored = shutil.ignore_patterns("__pycache__")
            shutil.copytree(path, tree / path.name, ignore=ignored, ignore_dangling_symlinks=True, dirs_exist_ok=True)
        elif path.exists():
            shutil.copy(path, tree)


def _fetch(release: Release, folder: Path) -> None:
    sdist = (index_entry(f"vllm=={release}") or {}).get("sdist")
    if not sdist or "url" not in sdist:
        raise SetupError(f"The package index has no source distribution of vLLM {release}. Give a checkout.")
    progress.print(f"Fetching the tests of vLLM {release}, once.")
    what = f"the source distribution of vLLM {release}"
    try:
        content = download(with_credentials(sdist["url"]), what, _LARGEST_SDIST)
    except HTTPError as error:
        raise SetupError(f"Could not download {what}: {error}.") from None
    if any(hashlib.new(kind, content).hexdigest() != digest for kind, digest in sdist.get("hashes", {}).items()):
        raise SetupError(f"The source distribution of vLLM {release} does not have the hash that the index gives.")

    # Not `extractall`: its filter is missing from the Python of Debian 12.
    with tarfile.open(fileobj=io.BytesIO(content)) as tar:
        for member in tar:
            parts = PurePosixPath(member.name).parts[1:]
            if (
                member.isfile()
                and parts
                and parts[0] in _PARTS
                and ".." not in parts
                and (file := tar.extractfile(member))
            ):
                folder.joinpath(*parts).parent.mkdir(parents=True, exist_ok=True)
                folder.joinpath(*parts).write_bytes(file.read())
