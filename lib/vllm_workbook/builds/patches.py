"""Reads a patch as people bring it, and splits it into clean diffs of single files under vllm/."""

import codecs
import hashlib
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from ..errors import InputError
from ..inside.observe.tracebacks import ESCAPES

SIZE_LIMIT = 10 * 2**20
_HUNK = re.compile(r"@@ -\d+(?:,(\d+))? \+\d+(?:,(\d+))? @@")
_COMPILED_SUFFIXES = {".c", ".cc", ".cmake", ".cpp", ".cu", ".cuh", ".h", ".hip", ".hpp", ".rs", ".so"}
COMPILED_ROOTS = {"csrc", "cmake", "rust", "CMakeLists.txt"}
_UNSHIPPED_ROOTS = {"tests", "docs", "benchmarks", "examples", "tools", "docker", "requirements"}
_FROM_THE_WEB = "If it was copied from a web page, download it instead: add .diff to the pull request's address."


class NotPython(InputError):
    """A sound patch that has nothing for a wheel's Python files, or needs a compiler."""


@dataclass
class FileDiff:
    old: str | None  # None: the file is new
    new: str | None  # None: the file is deleted
    hunks: list[str] = field(default_factory=list)
    refusal: str | None = None

    @property
    def name(self) -> str:
        return self.new or self.old or ""

    def for_git(self) -> str:
        lines = [f"diff --git a/{self.old or self.new} b/{self.name}"]
        if self.old is None or self.new is None:
            lines.append(f"{'deleted' if self.old else 'new'} file mode 100644")
        elif self.old != self.new:
            lines += [f"rename from {self.old}", f"rename to {self.new}"]
        if self.hunks:
            lines.append(f"--- a/{self.old}" if self.old else "--- /dev/null")
            lines.append(f"+++ b/{self.new}" if self.new else "+++ /dev/null")
        return "\n".join(lines + self.hunks) + "\n"


@dataclass(frozen=True)
class Patch:
    name: str
    raw: bytes
    text: str
    files: list[FileDiff]
    left_out: list[str]
    tests: list[FileDiff]  # those of the left out that are under tests/

    @property
    def sha256(self) -> str:
        return hashlib.sha256(self.raw).hexdigest()


def read_patch(path: Path) -> Patch:
    try:
        with path.expanduser().open("rb") as file:
            raw = file.read(SIZE_LIMIT + 1)
    except OSError as error:
        raise InputError(f"Cannot read the patch {path}: {error.strerror}.") from None
    return parse_patch(path.name, raw)


def patch_files(given: Sequence[str | Path]) -> list[Path]:
    """A folder stands for its patches, in the order of their numbers."""
    files = []
    for path in (Path(each).expanduser() for each in given):
        if not path.is_dir():
            files.append(path)
            continue
        inner = [file for file in path.iterdir() if file.suffix.lower() in (".patch", ".diff")]
        inner = [file for file in inner if not file.name.startswith(".") and file.name != "0000-cover-letter.patch"]
        if not inner:
            raise InputError(f"The folder {path} has no .patch or .diff file.")
        files += sorted(inner, key=lambda file: re.sub(r"\d+", lambda digits: digits[0].zfill(12), file.name))
    return files


def stored_names(patches: list[Patch]) -> list[str]:
    """Where a result folder keeps them."""
    if len({patch.name for patch in patches}) == len(patches):
        return [f"patches/{patch.name}" for patch in patches]
    return [f"patches/{number}-{patch.name}" for number, patch in enumerate(patches, 1)]


def parse_patch(name: str, raw: bytes) -> Patch:
    try:
        return _parse(name, raw)
    except InputError as error:
        raise type(error)(f"The patch {name} {error}") from None


def _parse(name: str, raw: bytes) -> Patch:
    if len(raw) > SIZE_LIMIT:
        raise InputError(f"is over the limit of {SIZE_LIMIT >> 20} MiB.")
    text = _undo_copying(_decode(raw))
    if not text.strip():
        raise InputError("is empty.")
    diffs = list(_split(text.removesuffix("\n").split("\n")))
    if not diffs:
        raise InputError("is not a unified diff. Make one with `git diff`.")
    files, left_out = [], []
    for diff in diffs:
        diff.old, diff.new = (side and _from_repository_root(side) for side in (diff.old, diff.new))
        sides = [PurePosixPath(side) for side in (diff.old, diff.new) if side]
        if any(is_compiled(side) for side in sides):
            raise NotPython(f"changes compiled code ({diff.name}), which needs a built checkout, not a wheel.")
        if diff.old and diff.new and diff.old.startswith("vllm/") != diff.new.startswith("vllm/"):
            raise InputError(f"moves {diff.old} to {diff.new}, across the edge of the vllm package.")
        if not diff.name.startswith("vllm/"):
            left_out.append(diff.name)
        elif diff.refusal:
            raise NotPython(f"{diff.refusal} ({diff.name}), which cannot be applied.")
        elif diff.hunks or diff.old != diff.new:
            files.append(diff)
    if not files:
        raise NotPython(f"changes nothing under vllm/. It touches {', '.join(diff.name for diff in diffs[:5])}.")
    return Patch(name, raw, text, files, left_out, [diff for diff in diffs if diff.name.startswith("tests/")])


def _decode(raw: bytes) -> str:
    encoding = "utf-16" if raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"
    try:
        return re.sub(r"\r+\n?", "\n", raw.decode(encoding))
    except UnicodeDecodeError:
        raise InputError("is not UTF-8 or UTF-16 text. Make it with `git diff --output=FILE`.") from None


def _undo_copying(text: str) -> str:
    """Remove what terminals and web pages add, where the patch itself shows that it was added."""
    text = ESCAPES.sub("", text)
    if re.search("^(@@|diff|---|\\+\\+\\+|[+-]? *)\xa0", text, re.MULTILINE):  # where no diff of code can have one
        text = text.replace("\xa0", " ")
    if all(line.endswith(" ") for line in text.split("\n") if line.strip()):  # even the headers
        text = re.sub(" +$", "", text, flags=re.MULTILINE)
    return text


def _split(lines: list[str]) -> Iterator[FileDiff]:
    """Anything between the diffs, such as a mail header or a Markdown fence, is passed over."""
    diff: FileDiff | None = None
    awaits_names = False  # after a git header, the ---/+++ pair belongs to the same file
    position = 0
    while position < len(lines):
        line, position = lines[position], position + 1
        following = lines[position] if position < len(lines) else ""
        if line.startswith("diff --git "):
            if diff:
                yield diff
            name = _file_name(_second_name(line.removeprefix("diff --git ")))
            diff, awaits_names = FileDiff(name, name), True
        elif line.startswith("--- ") and following.startswith("+++ "):
            old, new = _file_name(line[4:]), _file_name(following[4:])
            if not (diff and awaits_names):
                if diff:
                    yield diff
                # Outside git's format, two different names are a backup and its original, not a rename.
                diff = FileDiff(old and (new or old), new)
            elif diff.old == diff.new:
                diff.old, diff.new = old and (new or old), new
            awaits_names, position = False, position + 1
        elif diff and _HUNK.match(line):
            hunk = _read_hunk(lines, position - 1, diff.name)
            diff.hunks += hunk
            position += len(hunk) - 1
            _check_hunk_ended(lines[position : position + 2], line, diff.name)
        elif diff and awaits_names:
            _read_git_header(diff, line)
    if diff:
        yield diff


def _second_name(names: str) -> str:
    """A name may have spaces. The two are equally long unless the file moves, and then `rename to` follows."""
    middle = len(names) // 2
    return names[middle + 1 :] if names[middle : middle + 1] == " " else names.rpartition(" ")[2]


def _read_git_header(diff: FileDiff, line: str) -> None:
    if line.startswith("new file mode"):
        diff.old = None
    elif line.startswith("deleted file mode"):
        diff.new = None
    elif line.startswith("rename from "):
        diff.old = _file_name(line.removeprefix("rename from "))
    elif line.startswith("rename to "):
        diff.new = _file_name(line.removeprefix("rename to "))
    elif line.startswith("copy from "):
        diff.refusal = "copies a file; make the diff without --find-copies"
    elif line.startswith(("GIT binary patch", "Binary files ")):
        diff.refusal = "changes a binary file"
    if re.fullmatch(r"(new file mode|new mode|index \S+) 1[26]0000", line):
        diff.refusal = "makes a link"


def _read_hunk(lines: list[str], start: int, name: str) -> list[str]:
    header = lines[start]
    old, new = (int(count or 1) for count in _HUNK.findall(header)[0])
    hunk = [header]
    for position in range(start + 1, len(lines)):
        line = lines[position]
        if (old <= 0 and new <= 0 and not line.startswith("\\")) or line.startswith("```"):
            break
        if line[:1] not in ("", " ", "+", "-", "\\"):
            raise InputError(
                f"is damaged: line {position + 1}, in a hunk of {name}, starts with none of ' ', '+' and '-'. "
                f"Its indentation may be gone, and that cannot be guessed. {_FROM_THE_WEB}"
            )
        if line[:1] in ("", " ", "-"):
            old -= 1
        if line[:1] in ("", " ", "+"):
            new -= 1
        hunk.append(line or " ")
    if not 0 <= old == new <= 3:
        raise InputError(f"is cut short or miscounted in the hunk {header} of {name}. {_FROM_THE_WEB}")
    return hunk + [" "] * old  # editors drop blank context at the end of a file


def _check_hunk_ended(after: list[str], header: str, name: str) -> None:
    """git would drop changes beyond a hunk's stated length, and apply only part of an edited patch."""
    if after and re.match(r"\+|-(?!- ?$|-- |--$)", after[0]):
        raise InputError(f"has more lines than the hunk {header} of {name} says. Make it again with `git diff`.")


def _file_name(text: str) -> str | None:
    name = text.partition("\t")[0].strip().strip('"').replace("\\", "/")
    if ".." in name.split("/"):
        raise InputError(f"has a path that leaves the vllm package: {name}")
    return None if name == "/dev/null" else name


def _from_repository_root(name: str) -> str:
    parts = list(PurePosixPath(name).parts)
    if parts[0] in ("a", "b"):
        parts = parts[1:]
    if not parts or parts[0] in _UNSHIPPED_ROOTS | COMPILED_ROOTS or "vllm" not in parts[:-1]:
        return "/".join(parts)
    for marker in {"site-packages", "dist-packages"} & set(parts):
        return "/".join(parts[parts.index(marker) + 1 :])
    parts = parts[parts.index("vllm") :]
    # A checkout is usually called vllm too.
    return "/".join(parts[1:] if parts[1] in {"vllm", "csrc", "tests", "docs"} else parts)


def is_compiled(path: PurePosixPath) -> bool:
    return path.parts[0] in COMPILED_ROOTS or (path.parts[0] == "vllm" and path.suffix in _COMPILED_SUFFIXES)
