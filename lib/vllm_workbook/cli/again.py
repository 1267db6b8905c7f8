"""The command that runs something again, as results show it."""

import shlex
from collections.abc import Sequence

Option = tuple[str, object]


def command_line(verb: str, subjects: Sequence[str], options: Sequence[Option], arguments: Sequence[str] = ()) -> str:
    """An option's value is a word, a list of words, or True for a bare flag. An empty value leaves the option out."""
    words = ["vllm-workbook", verb, *subjects]
    for flag, value in options:
        if value is True:
            words.append(flag)
        elif value and isinstance(value, list):
            words += [flag, *value]
        elif value:
            words += [flag, str(value)]
    if arguments:
        words += ["--", *arguments]
    return shlex.join(words)
