"""The real command-line parser of `vllm serve`, wherever this release keeps it."""

import contextlib
import importlib
import io
from pathlib import Path
from typing import Any


def _find(name: str, *modules: str) -> Any:
    import vllm

    for module in modules:
        path = vllm.__path__[0] + module.removeprefix("vllm").replace(".", "/")
        if Path(f"{path}.py").exists() or Path(path).is_dir():
            found = getattr(importlib.import_module(module), name, None)
            if found is not None:
                return found
    raise ImportError(f"this vLLM has no {name} in {', '.join(modules)}")


def parse_serve(*command_lines: list[str]) -> list[Any]:
    """For each list of flags: the parsed namespace, or the message with which the parser refused it."""
    homes = [f"vllm.entrypoints.{folder}.cli_args" for folder in ("common", "launchers", "openai")]
    parser_class = _find("FlexibleArgumentParser", "vllm.utils.argparse_utils", "vllm.utils")
    parser = _find("make_arg_parser", *homes)(parser_class(prog="vllm serve"))
    return _parse(parser, command_lines)


def parse_command(*command_lines: list[str]) -> list[Any]:
    """The same for all the words after `vllm`, which pass through the top-level parser on their way to serve's."""
    parser = _find("FlexibleArgumentParser", "vllm.utils.argparse_utils", "vllm.utils")(prog="vllm")
    _find("ServeSubcommand", "vllm.entrypoints.cli.serve")().subparser_init(parser.add_subparsers(dest="subparser"))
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
