"""A run's output without what differs between any two runs."""

import difflib
import re

from ..inside.observe.tracebacks import ESCAPES

_LINES = 2000  # from the end of each output
_NOISE = [
    (re.compile(r"\([^()]*pid=\d+\) ?"), ""),
    (re.compile(r"^(\[[IWE]\d{3,4} |[IWE]\d{4} )?[\d:.]{8,}.*?\] "), ""),
    (re.compile(r"\b(ERROR|WARNING|CRITICAL) \d\d-\d\d [\d:]+ \[[^\]]+\]"), r"\1"),
    (re.compile(r"[^\s\"']*/(site-packages|site)/(?=\w)"), ""),
    (re.compile(r"[^\s\"']*(/vw-\w{8})+(/tmp\w+)?"), "<scratch>"),
    (re.compile(r"0x[0-9a-f]{6,}"), "0x..."),
]
_CHATTER = re.compile(r"(DEBUG|INFO) \d\d-\d\d |INFO: |\[Gloo\]|.*\d+%.*\|.*\[[\d:]+<")  # and progress bars
# vLLM's processes and loggers mark their lines.
_LOGGED = re.compile(
    r"\([^()]*pid=\d+\)|(DEBUG|INFO|WARNING|ERROR)\b|\[?[WIE]\d{3,4} |\[rank|\[transformers\]|\[Gloo\]|\W*$"
    r"|Loading |Fetching |Failed to import from vllm|\S+: \w*Warning: |\s*warnings?\.warn|\s*% Total|\s+Dload"
    r"|platform linux|rootdir:|configfile:|plugins:|asyncio:|collect(ing|ed) |cachedir|=+ (test session|warnings)"
)


def tidy(log: str) -> list[str]:
    """The output without vLLM's routine lines, times, process ids or the build's path."""
    lines = []
    for line in ESCAPES.sub("", log).splitlines()[-20 * _LINES :]:
        line = line[:2000]
        for pattern, replacement in _NOISE:
            line = pattern.sub(replacement, line)
        if line.strip() and not _CHATTER.match(line):
            lines.append(line[:500])
    return lines[-_LINES:]


def unlogged(log: str) -> list[str]:
    """The lines that a script is likely to have printed, where they cannot be traced to their writer."""
    return tidy("\n".join(line for line in ESCAPES.sub("", log).splitlines() if not _LOGGED.match(line)))


def difference(stock: str, fixed: str) -> str:
    lines = list(difflib.unified_diff(tidy(stock), tidy(fixed), n=2, lineterm=""))[2:]
    return "\n".join(lines) or "The outputs are the same."
