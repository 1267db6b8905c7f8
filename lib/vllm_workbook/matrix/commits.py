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
    commits: list[Commit]  # the oldest first
    shown: str  # as it was given, without the path to the folder
    note: str  # if it does not start at the commit that was given


def find_commits(text: str) -> CommitRange:
    """The first-parent line of "FOLDER@GOOD..BAD", with both of its ends."""
    folder, span = _folder_and_span(text)
    names = span.replace("...", "..").split("..")
    if len(names) != 2 or not all(names):
        raise InputError(f"--commits takes FOLDER@GOOD..BAD, and {span!r} is not a range.")
    if unknown := [name for name in names if not commit_of(folder, name)]:
        raise InputError(f"The repository {folder} has no branch, tag or commit {unknown[0]!r}.")
    older, newer = sorted((commit_of(folder, name) for name in names), key=lambda each: _age(folder, each))
    log = ["log", "--first-parent", "--no-show-signature", "--format=%H %s"]
    lines = ask_git(folder, *log, "--reverse", f"{older}..{newer}").split("\n")
    if not lines[0]:
        raise InputError(f"{span} is one commit. Give a range, such as v0.35.0..main.")
    # Release tags lie on side branches, so the line may start where the older end left it.
    if not (start := commit_of(folder, f"{lines[0].split()[0]}^")):
        raise InputError(f"The two ends of {span} have no history in common. In a shallow clone, fetch more of it.")
    lines.insert(0, ask_git(folder, *log, "-1", start))
    commits = [Commit(number, line.split()[0], line.partition(" ")[2], folder) for number, line in enumerate(lines)]
    note = "" if start == older else f"{older} is on a side branch, so the search starts where that forks off: {start}."
    return CommitRange(commits, f"{folder.name}@{span}", note)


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
    raise InputError(f"--commits takes FOLDER@GOOD..BAD, where FOLDER is a git checkout. {text!r} names none.")


def _age(folder: Path, commit: str) -> int:
    """A commit has more ancestors than those before it, whatever their dates say."""
    return int(ask_git(folder, "rev-list", "--count", commit))
