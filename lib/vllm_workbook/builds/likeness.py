"""Which release some vLLM sources are most like. Tags and version numbers cannot tell, since `main`'s lag by months."""

import base64
import csv
import functools
import hashlib
import importlib.metadata
import json
import re
import zlib
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from ..system.locations import DATA
from .releases import Release, known_releases

FINGERPRINTS = DATA / "fingerprints.json"
# What building vLLM adds to its sources, so a checkout that lacks it has not deleted it.
GENERATED = re.compile(r"vllm/(_version\.py|vllm_flash_attn/|third_party/[^/]+/|.*_pb2\w*\.py)")
_ONE_FILE_IN = 12
_WEIGHT_OF_PINS = 0.25  # beside the files, whose weight is 1
_AS_GOOD = 0.02
_SURELY_THE_OLDEST = 0.9


class Fingerprint(NamedTuple):
    files: frozenset[str]  # for each of a sample, a short hash of its name, and one of its name and content
    pins: frozenset[str]  # the requirements that name one version

    def likeness(self, other: "Fingerprint") -> float:
        return _overlap(self.files, other.files) + _WEIGHT_OF_PINS * _overlap(self.pins, other.pins)


def _overlap(first: frozenset[str], second: frozenset[str]) -> float:
    return len(first & second) / max(1, len(first | second))


def record_digest(content: bytes) -> str:
    """As a wheel's RECORD has it."""
    return "sha256=" + base64.urlsafe_b64encode(hashlib.sha256(content).digest()).decode().rstrip("=")


def fingerprint(
    names: Iterable[str], digest_of: Callable[[str], str], requirements: Iterable[Requirement]
) -> Fingerprint:
    sources = [name for name in names if re.fullmatch(r"vllm/.*\.py", name) and not GENERATED.match(name)]
    sample = [name for name in sources if zlib.crc32(name.encode()) % _ONE_FILE_IN == 0]
    texts = [text for name in sample for text in (name, name + digest_of(name))]
    pinned = [each for each in requirements if each.marker is None and str(each.specifier).startswith("==")]
    return Fingerprint(
        frozenset(hashlib.sha256(text.encode()).hexdigest()[:5] for text in texts),
        frozenset(f"{canonicalize_name(each.name)}{each.specifier}" for each in pinned),
    )


def fingerprint_of_wheel(site: Path) -> Fingerprint:
    """Of the vLLM that is installed or unpacked there."""
    wheel = next(iter(importlib.metadata.distributions(name="vllm", path=[str(site)])))
    digests = {name: digest for name, digest, _ in csv.reader((wheel.read_text("RECORD") or "").splitlines())}
    return fingerprint(digests, digests.__getitem__, map(Requirement, wheel.requires or []))


@functools.cache
def known_fingerprints() -> dict[Release, Fingerprint]:
    """Of the releases from 0.11.0 on. `make release` adds one."""
    stored = json.loads(FINGERPRINTS.read_text())
    return {
        release: Fingerprint(*(frozenset(stored[str(release)][part].split()) for part in Fingerprint._fields))
        for release in known_releases()
        if str(release) in stored
    }


def most_like(sources: Fingerprint, preference: Callable[[Release], tuple[bool, ...]] = lambda _: ()) -> Release | None:
    """None if they may be older than every release with a fingerprint."""
    scores = {release: sources.likeness(known) for release, known in known_fingerprints().items()}
    best = max(scores.values())
    as_good = [release for release, score in scores.items() if score >= best - _AS_GOOD]
    if min(scores) in as_good and best < _SURELY_THE_OLDEST:
        return None
    return max(as_good, key=lambda release: (preference(release), scores[release], release))
