"""Keeps what rebuilds a checkout over its release, because the checkout may be gone when someone verifies."""

from collections.abc import Sequence

from ..builds.build import Build
from ..builds.checkout import Checkout
from ..builds.commit_wheels import CommitWheel
from ..builds.diffs import diff_between, wheel_of
from ..builds.patches import SIZE_LIMIT
from ..builds.sources import Amended, Source
from ..results.result import FIX_DIFF, Rebuild
from .records import Records


def keep_builds(records: Records, builds: Sequence[tuple[Build, Source]]) -> None:
    """Stock, and perhaps a fixed build. An untracked file is the user's own affair, unless a run has read it."""
    stock, *others = [build.without(build.untracked - records.untracked_read) for build, _ in builds]
    stock_source, result = builds[0][1], records.result
    blank = _blank(stock, stock_source)
    of_stock = result.stock_build = _with_diff(records, blank, wheel_of(stock), stock, "patches/builds/stock.diff")
    for fixed, (_, source) in zip(others, builds[1:], strict=True):
        blank = _blank(fixed, source)
        if isinstance(source, Checkout) and isinstance(stock_source, Checkout):
            blank.subject = source.subject_after(stock_source)
        if stock.package == fixed.package:
            blank.diffs, blank.missing = list(of_stock.diffs), of_stock.missing
            result.fixed_build = _with_diff(records, blank, stock, fixed, FIX_DIFF)
        else:
            result.fixed_build = _with_diff(records, blank, wheel_of(fixed), fixed, "patches/builds/fixed.diff")


def private_folders(source: Source) -> list[tuple[str, str]]:
    """Where the user keeps this build, each with what a shared file says in its place."""
    if isinstance(source, Amended):
        return [*private_folders(source.base), (str(source.path.parent), "<patches>")]
    if isinstance(source, Checkout):
        return [(str(source.folder), "<checkout>")]
    if isinstance(source, Build):
        return [(str(source.python.parents[1]), "<environment>"), (str(source.package.parent), "<packages>")]
    return []


def _blank(build: Build, source: Source) -> Rebuild:
    while isinstance(source, Amended):
        source = source.base
    rebuild = Rebuild(release=str(build.release or build.version))
    if isinstance(source, Checkout):
        rebuild.commit, rebuild.untracked = source.commit, sorted(build.untracked.intersection(build.changes))
    if isinstance(build.release, CommitWheel):
        rebuild.sha256 = build.release.facts.sha256
    if build.release is None:
        rebuild.missing = "whatever set its own interpreter apart from the official wheel"
    return rebuild


def _with_diff(records: Records, rebuild: Rebuild, base: Build, build: Build, path: str) -> Rebuild:
    if base.requirements != build.requirements:
        rebuild.diffs.append(f"{path.removesuffix('.diff')}-requirements.txt")
        records.keep(rebuild.diffs[-1], "".join(f"{pin}\n" for pin in build.requirements).encode())
    if base.changes == build.changes:
        return rebuild
    diff, left_out = diff_between(base, build)
    if len(diff) > SIZE_LIMIT:
        rebuild.missing = f"its diff, which is over {SIZE_LIMIT >> 20} MiB"
        return rebuild
    if diff:
        records.keep(path, diff)
        rebuild.diffs.append(path)
    if left_out and not rebuild.missing:
        rebuild.missing = f"its compiled or binary files, such as {left_out[0]}"
    return rebuild
