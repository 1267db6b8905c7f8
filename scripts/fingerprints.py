"""Keep a release's fingerprint, by which a checkout or a commit's wheel finds the release that it is most like."""

import json
from pathlib import Path

from vllm_workbook.builds.likeness import FINGERPRINTS, fingerprint_of_wheel


def keep_fingerprint(release: str, site: Path) -> None:
    """`site` holds the wheel's .dist-info folder."""
    stored = json.loads(FINGERPRINTS.read_text())
    stored[release] = {part: " ".join(sorted(words)) for part, words in fingerprint_of_wheel(site)._asdict().items()}
    FINGERPRINTS.write_text(json.dumps(stored, indent=1) + "\n")
