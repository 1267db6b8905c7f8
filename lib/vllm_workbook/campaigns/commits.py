"""The commits of a checkout that a bisection runs. The checkout is only read."""

from dataclasses import dataclass, field, replace
from pathlib import Path

from ..builds.checkout import ask_git, commit_of, read_checkout
from ..builds.commit_wheels import wheel_of_commit
from ..builds.install import Official
from ..errors import InputError, WorkbookError


@dataclass(frozen=True, order=True)
class Commit:
    number: int  # its place in the range
    id: str
    subject: str = field(compare=False)
    folder: Path
    is_wheel: bool = False  # whether upstream's wheel of it runs, and not its files over a release

    def __str__(self) -> str:
        return self.id[:12]

    @property
    def build(self) -> str:
        return self.id if self.is_wheel else f"{self.folder}@{self.id}"

    def official(self) -> Official:
        """What must be installed for it."""
        return wheel_of_commit(self.id) if self.is_wheel else read_checkout(self.folder, self.id).release


@dataclass(frozen=True)
class CommitRange:
    lines: list[list[Commit]]  # each with its oldest first; two if the ends lie on different branches
    shown: str  # as it was given, without the path to the folder
    note: str  # if it does not start at a commit that was given


def find_commits(text: str) -> CommitRange:
    """The first-parent lines of "FOLDER@GOOD..BAD": the one that leads to BAD, and then the one to GOOD."""
    folder, span = _folder_and_span(text)
    names = span.replace("...", "..").split("..")
    if len(names) != 2 or not names[0]:
        raise InputError(f"--commits takes FOLDER@GOOD..BAD, and {span!r} is not a range.")
    names[1] = names[1] or "HEAD"
    if unknown := [name for name in names if not commit_of(folder, name)]:
        hint = "If it is upstream's, `git fetch --tags` may bring it."
        raise InputError(f"The repository {folder} has no branch, tag or commit {unknown[0]!r}. {hint}")
    good, bad = (commit_of(folder, name) for name in names)
    if good == bad:
        raise InputError(f"{span} is one commit. Give a range, such as v0.35.0..main.")
    lines = [line for line in (_line(folder, good, bad), _line(folder, bad, good)) if line]
    start = str(lines[0][0])
    note = "" if start in (good[:12], bad[:12]) else f"The two ends are on different branches, which part at {start}."
    return CommitRange(lines, f"{folder.name}@{span}", note)


def _line(folder: Path, other: str, end: str) -> list[Commit]:
    """From the last commit that `other` also has. Empty if it has them all."""
    log = ["log", "--first-parent", "--no-show-signature", "--format=%H %s"]
    if not (listing := ask_git(folder, *log, "--reverse", f"{other}..{end}")):
        return []
    if not (start := commit_of(folder, f"{listing.split()[0]}^")):
        raise InputError("The two ends have no history in common. In a shallow clone, fetch more of it.")
    rows = [ask_git(folder, *log, "-1", start), *listing.split("\n")]
    return [Commit(number, row.split()[0], row.partition(" ")[2], folder) for number, row in enumerate(rows)]


def as_wheels(commits: list[Commit]) -> tuple[list[Commit], list[str]]:
    """On a GPU the kernels count too, and only a commit's own wheel has them. The list says why not, if need be."""
    try:
        for end in (commits[0], commits[-1]):
            wheel_of_commit(end.id)
    except WorkbookError as error:
        return commits, [f"{error} So the compiled kernels are a release's, and a change to one cannot show."]
    return [replace(commit, is_wheel=True) for commit in commits], []


def _folder_and_span(text: str) -> tuple[Path, str]:
    for at in (index for index, letter in enumerate(text) if letter == "@"):
        folder = Path(text[:at] or ".").expanduser()
        if (folder / ".git").exists():
            return folder.resolve(), text[at + 1 :]
    why = "its FOLDER is not the top of a git checkout" if "@" in text else "it has no @GOOD..BAD"
    raise InputError(f"--commits takes FOLDER@GOOD..BAD. {text!r} does not fit: {why}.")
