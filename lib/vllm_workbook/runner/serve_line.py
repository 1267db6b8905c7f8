"""Reads a server's command as reports give it. No shell runs it."""

import itertools
import os
import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import PurePath

from ..errors import InputError

_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=.*", re.DOTALL)
_WRAPPERS = ("$", "%", ">", "export", "env", "nohup", "exec", "time", "sudo", "uv", "run", "&&", ";")
_AFTER_THE_COMMAND = re.compile(r"&|\||\|&|[12&]?>.*")
_VLLM = "vllm.entrypoints.cli.main"
_EXAMPLE = "Give it in quotes, as in --serve 'vllm serve MODEL --max-model-len 2048'."


@dataclass(frozen=True)
class ServeLine:
    variables: dict[str, str]
    words: list[str]  # after `python -m`, without a host or a port
    port: int


def read_serve_line(text: str, environ: Mapping[str, str] = os.environ) -> ServeLine:
    words = _words(text)
    variables: dict[str, str] = {}
    while words and (words[0] in _WRAPPERS or _ASSIGNMENT.fullmatch(words[0])):
        name, is_assignment, value = words.pop(0).partition("=")
        if is_assignment:
            variables[name] = _expanded(value.removesuffix(";"), {**environ, **variables})
    end = next((index for index, word in enumerate(words) if _AFTER_THE_COMMAND.fullmatch(word)), len(words))
    if {"&&", ";"} & set(words) or "curl" in words[end:]:
        raise InputError("--serve takes one command. Put the client's commands in a shell script.")
    words = [_expanded(word, {**environ, **variables}) for word in words[:end]]
    if words[:1] in (["docker"], ["podman"]):
        words = _from_container(words, variables)
    words = _as_module(words)
    for option in ("--uds", "--headless", "--grpc"):
        if any(word.partition("=")[0] == option for word in words):
            raise InputError(f"--serve waits for an HTTP port, and with {option} there is none. Use a shell script.")
    _take_option(words, "--host")
    port = _take_option(words, "--port") or "8000"
    if not (port.isdecimal() and int(port) < 2**16):
        raise InputError(f"The server's command has --port {port}, which is not a port.")
    variables.pop("CUDA_VISIBLE_DEVICES", None)  # those were the reporter's GPUs
    for name in ("PYTHONPATH", "PATH", "VLLM_HOST_IP", "VLLM_NO_USAGE_STATS"):
        variables.pop(name, None)
    return ServeLine(variables, words, int(port))


def _words(text: str) -> list[str]:
    text = re.sub(r"^\s*(```.*|#.*)$", "", text.replace("\xa0", " "), flags=re.MULTILINE)
    text = re.sub(r"^\s*(\([\w.-]+\) )?\S+@\S+[#$] ", "", text)  # a prompt
    try:
        return shlex.split(re.sub(r"\\[ \t]*\r?\n(> )?| \\ +(?=-)|\\\s*\Z", " ", text), comments=False)
    except ValueError as error:
        raise InputError(f"The server's command cannot be read: {str(error).lower()}.") from None


def _expanded(word: str, variables: dict[str, str]) -> str:
    if word.startswith(("{", "[")):  # JSON, in which `$` is only a letter
        return word

    def value_of(found: re.Match[str]) -> str:
        value = variables.get(name := found[1] or found[3], found[2])
        if value is None:
            raise InputError(f"The server's command uses ${name}, which is not set. Put {name}=... before it.")
        return value

    return re.sub(r"\$(?:\{(\w+)(?::?-([^}]*))?\}|([A-Za-z_]\w*))", value_of, word)


def _from_container(words: list[str], variables: dict[str, str]) -> list[str]:
    """The words after vLLM's image are those of `vllm serve`."""
    image = next((index for index, word in enumerate(words) if re.search(r"vllm-openai[\w-]*(:|$)", word)), None)
    if image is None:
        raise InputError(f"The container is not vLLM's own image, so its command is unknown. {_EXAMPLE}")
    for option, value in itertools.pairwise(words[:image]):
        if option in ("-e", "--env") and value.startswith("VLLM_") and "=" in value:
            name, _, setting = value.partition("=")
            variables[name] = setting
    return ["vllm", "serve", *words[image + 1 :]]


def _as_module(words: list[str]) -> list[str]:
    program = PurePath(words[0]).name if words else ""
    if program == "vllm" and words[1:2] == ["serve"]:
        return [_VLLM, *words[1:]]
    if re.fullmatch(r"python[\d.]*", program) and "-m" in words[:3]:
        module = words[words.index("-m") + 1 :]
        if module and module[0].startswith("vllm.entrypoints."):
            return module
    raise InputError(f"--serve takes `vllm serve ...` or `python -m vllm.entrypoints...`. {_EXAMPLE}")


def _take_option(words: list[str], option: str) -> str | None:
    value = None
    for index in reversed(range(len(words))):
        name, has_value, rest = words[index].partition("=")
        if name == option:
            value = value or (rest if has_value else "".join(words[index + 1 : index + 2]))
            del words[index : index + (1 if has_value else 2)]
    return value
