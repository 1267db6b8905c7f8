"""The real command-line parser of `vllm serve`, wherever this release keeps it."""

import contextlib
import io
from typing import Any

from ..compat import find_moved


def parse_serve(*command_lines: list[str]) -> list[Any]:
    """Give flags to the real parser of `vllm serve`.

    Args:
        command_lines: Lists of flags.

    Returns:
        For each, the parsed namespace, or the message with which the parser refused it.
    """
    parser_class = find_moved("FlexibleArgumentParser")
    parser = find_moved("make_arg_parser")(parser_class(prog="vllm serve"))
    return _parse(parser, command_lines)


def parse_command(*command_lines: list[str]) -> list[Any]:
    """Give words to the real parser of `vllm`, which passes them on to serve's.

    Args:
        command_lines: Lists of all the words after `vllm`.

    Returns:
        For each, the parsed namespace, or the message with which the parser refused it.
    """
    parser = find_moved("FlexibleArgumentParser")(prog="vllm")
    find_moved("ServeSubcommand")().subparser_init(parser.add_subparsers(dest="subparser"))
    return _parse(parser, command_lines)


def _parse(parser: Any, command_lines: tuple[list[str], ...]) -> list[Any]:
    results = []
    for flags in command_lines:
        with contextlib.redirect_stderr(io.StringIO()) as complaint:
            try:
                results.append(parser.parse_args(flags))
            except SystemExit:
                results.append(complaint.getvalue().rpartition(": error: ")[2].strip())
    return results
