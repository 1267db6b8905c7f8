"""What marks a value as a secret. Where it stands decides; how it looks is only for places that leave it open."""

import itertools
import os
import re

PLACEHOLDER = "REDACTED-"
_NO_SECRET = ("empty", "none", "null", "true", "false", "dummy", "api_key", "hf_token")
# In vLLM, a plain "token" or "key" is seldom a secret, so these names have to say more.
_NAME = (
    r"(?:(?:api|access|private|secret)[_-]?keys?|password|passwd|secret|credentials?"
    r"|(?:hf|hub|auth|access|api|github|gh|bearer|session)[_-]?token)"
)
_OPTION = rf"--(?:[\w-]*{_NAME}|token|key)"
_QUOTED = r"""(?:"[^"\n]*"|'[^'\n]*')"""
_BARE = r"""[^\s"'`$<{(\[\\|&;#-][^\s"'`\\|&;)\]}]*"""
_WORD = rf"(?:{_QUOTED}|{_BARE})"
_PLACES = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        # api_key="a", {"password": "a"}, environ["HF_TOKEN"] = "a", 'api_key': ['a', 'b']
        rf"""{_NAME}(?:["']\]?|: str)?\s?[=:]\s?(\[(?:{_QUOTED},?\s*)+\]|{_QUOTED})""",
        rf"""(?:getenv|environ\.get|setdefault|setenv)\(["']\w*{_NAME}["'],\s*({_QUOTED})""",
        rf"(?:from_pretrained|_download|login|HfApi)\([^()\n]*\btoken=({_QUOTED})",
        rf"\bauth=\({_QUOTED},\s*({_QUOTED})",
        # A shell's variable, an option in a command or in a list of words, and a header.
        rf"(?-i:\b(?=[A-Z_\d]+=))\w*{_NAME}=({_BARE})",
        rf"{_OPTION}(?:[ =]({_QUOTED})|=({_BARE}))",
        rf"""--api[-_]keys?["']((?:,\s*(?!["']-){_QUOTED})+)|{_OPTION}["'],\s*(?!["']-)({_QUOTED})""",
        rf"""(?:Authorization["']?: ?["']?(?:Basic|Bearer|Token) |x-api-key: ?)({_BARE})""",
        rf"""\bcurl\b(?:[^\n]|\\\n)*? (?:-u ?|--user[ =])["']?[^\s:]+:({_BARE})""",
    )
]
# Prose also names options, so a bare word after one counts only in a command.
_COMMAND = re.compile(r"(?:\bvllm(?: serve| bench|\.entrypoints)|\bdocker run)(?:\\\n|[^\n])*")
_SEVERAL = r"--api[-_]keys?"  # vLLM takes any number of these
_VALUES = re.compile(rf"{_SEVERAL}((?:(?:\s|\\\n)+{_WORD})+)|{_OPTION}\s+({_WORD})", re.IGNORECASE)
SHAPES = re.compile(
    r"\bhf_[A-Za-z0-9]{20,}|\bgh[pousr]_[A-Za-z0-9]{20,}|\bgithub_pat_\w{20,}|\bsk-[\w-]{20,}|\b(?:AKIA|ASIA)[A-Z0-9]{16}"
    r"|\bxox[abprs]-[\w-]{10,}|\bglpat-[\w-]{20,}|(?<=Bearer )[\w.~+/=-]{8,}|(?<=://)[^/\s:@]+:[^/\s@]+(?=@)"
    r"|-----BEGIN [A-Z ]*PRIVATE KEY-----[^-]*-----END [A-Z ]*PRIVATE KEY-----"
)
# A long value with letters and digits, after a name that may be a secret's. `max_token=lookup(x)` is left alone.
ASSIGNMENT = re.compile(
    rf"(?:{_NAME}|TOKEN|(?<![a-z0-9])KEY)(?:_ID)?"
    r"""(?:["']?\]?(?:: str)?\s?[=:,]\s?\[?["']|["']?[=:] ?)"""
    r"(?=[\w+/-]*\d)(?=[\w+/-]*[a-z])([\w+/-]{12,}=*)(?![\w(\[.])",
    re.IGNORECASE,
)
_AFTER_AN_OPTION = re.compile(rf"{_OPTION} (?=\S*\d|\S{{8}})(\w[\w+/.~=-]*)", re.IGNORECASE)


def secrets_in(text: str) -> list[str]:
    """The values that this text shows to be secret."""
    stretches = [group for place in _PLACES for found in place.finditer(text) for group in found.groups() if group]
    stretches += ["".join(found) for command in _COMMAND.findall(text) for found in _VALUES.findall(command)]
    placed = [word for stretch in stretches for word in _words(stretch)]
    return _real([*SHAPES.findall(text), *ASSIGNMENT.findall(text), *_AFTER_AN_OPTION.findall(text), *placed])


def _words(stretch: str) -> list[str]:
    return [word[1:-1] if word[0] in "\"'" else word for word in re.findall(rf"{_QUOTED}|[^\s\"'\\,\[\]]\S*", stretch)]


def secret_arguments(arguments: list[str]) -> list[str]:
    words = [
        word for argument in arguments for word in (argument.split("=", 1) if argument[:2] == "--" else [argument])
    ]
    values = []
    for index, option in enumerate(words):
        if re.fullmatch(_OPTION, option, re.IGNORECASE):
            following = list(itertools.takewhile(lambda word: word[:1] != "-", words[index + 1 :]))
            values += following if re.fullmatch(_SEVERAL, option) else following[:1]
    return _real(values)


def secret_variables() -> list[str]:
    """Longest first. A short one counts only if it is vLLM's, since a log that has that word by chance would suffer."""
    values = []
    for name, value in os.environ.items():
        is_secret = re.fullmatch(rf"\w*(?:{_NAME}|TOKEN|_KEY|_PAT)(?:_ID)?", name, re.IGNORECASE)
        if is_secret and (len(value) >= 8 or name == "VLLM_API_KEY"):
            values.append(value)
    return sorted(_real(values), key=len, reverse=True)


def _real(values: list[str]) -> list[str]:
    """Without placeholders, and without what only names another value."""
    return [
        value
        for value in values
        if len(value) > 2 and value.lower() not in _NO_SECRET and not value.startswith((PLACEHOLDER, "<", "$", "{"))
    ]
