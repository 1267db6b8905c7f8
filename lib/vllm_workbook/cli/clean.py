"""`clean`: list the cache, and remove what the user picks."""

import shutil
from pathlib import Path

from ..builds.install import READY
from ..errors import unknown
from ..system.files import file_sizes
from ..system.locations import cache_root
from ..system.locks import EVERYTHING, unused
from .closing import table

_SHARED = {
    "uv": "downloads, which builds link to",
    "loans": "downloads of a matrix or bisect that is running or was killed",
    "sources": "vLLM's own tests",
    "models": "tiny models and their answers",
    "miniatures": "small stand-ins for large models",
    "environments": "what collect_env said, for bug reports",
    "extras": "packages that scenarios and checkouts asked for",
    "runtime": "vLLM's and Triton's own caches",
    "runs": "results and logs of notebooks that were run by hand",
}


def clean(names: list[str], everything: bool) -> int:
    root = cache_root()
    builds = {folder.name: folder for folder in sorted(root.glob("builds/*"))}
    entries = builds | {name: root / name for name in _SHARED if (root / name).is_dir()}
    if not (names or everything):
        _list(entries)
        return 0
    chosen = list(entries) if everything else [entry for name in names for entry in _matching(name, entries)]
    # A build's files are hard links into the downloads, so removing it alone would free almost nothing.
    implied = ["uv"] if "uv" in entries and "uv" not in chosen and builds.keys() & chosen else []
    free_before = shutil.disk_usage(root).free if entries else 0
    kept = []
    for name in dict.fromkeys(chosen + implied):
        with unused(name if name in builds else EVERYTHING) as free:
            if free:
                (entries[name] / READY).unlink(missing_ok=True)  # first, in case we are interrupted
                shutil.rmtree(entries[name])
            else:
                kept.append(name)
        print(f"Removed {name}." if free else f"Kept {name}: a run or an open notebook is using it.")
    freed = max(0, shutil.disk_usage(root).free - free_before) if entries else 0
    print(f"Freed {freed / 1e9:.1f} GB.")
    return 1 if set(kept) - set(implied) else 0


def _matching(name: str, entries: dict[str, Path]) -> list[str]:
    release = name.removeprefix("v")
    found = [entry for entry in entries if entry == name or entry.partition("-")[0] in (release, f"{release}.0")]
    found = found or [entry for entry in entries if len(name) >= 7 and entry.startswith(f"commit-{name}")]
    if not found:
        raise unknown("cache entry", name, list(entries) or ["nothing: the cache is empty"])
    return found


def _list(entries: dict[str, Path]) -> None:
    rows = []
    on_disk: dict[int, int] = {}
    for name, folder in entries.items():
        sizes = file_sizes(folder)
        on_disk |= sizes
        what = _SHARED.get(name) or ("a build" if (folder / READY).exists() else "an unfinished install")
        with unused(EVERYTHING if name in _SHARED else name) as free:
            rows.append((name, f"{sum(sizes.values()) / 1e9:.2f}", what if free else f"{what}, in use"))
    if entries:
        table(["Name", "Size (GB)", "What"], rows)
    print(f"{cache_root()} takes {sum(on_disk.values()) / 1e9:.1f} GB, counting shared files once.")
    print("To remove entries: vllm-workbook clean NAME... (a release number or a commit will do), or --all.")
