"""What confinement kept from a run, beyond the files that its own processes report."""

import re

from ..confining.confinement import Confinement
from ..inside.events import Refused
from ..results.run import Run

_IN_THE_LOG = [
    (r"Permission denied: '([^'\n]+)'", "the file {}"),
    (r"(?<!\S)([/~]\S+?)'?: Permission denied", "the file {}"),
    (r"\b([A-Z][A-Z\d_]+): (?:unbound variable|parameter null or not set)", "the variable {}"),
    (r"Could not resolve host|Temporary failure in name resolution", "the network"),
]
_MOST = 10


def add_refusals(ran: Run, log: str, confinement: Confinement | None) -> None:
    found = [each.what for each in ran.all(Refused)] + (confinement.new_refusals() if confinement else [])
    for failure in (error.failure for error in ran.errors):
        if failure.type == "KeyError" and failure.frames and re.search(r"\bos(\.py|>)$", failure.frames[-1].file):
            found.append(f"the variable {failure.message.strip(chr(39))}")
        log += f"\n{failure.message}"
    found += [words.format(match) for pattern, words in _IN_THE_LOG for match in re.findall(pattern, log)]
    if found:
        ran.events[Refused.__name__] = [[what[:200]] for what in list(dict.fromkeys(found))[:_MOST]]
