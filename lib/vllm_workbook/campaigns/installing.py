"""Installs the releases that later runs need, while the first runs go on."""

import contextlib
import signal
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from ..builds.install import install, is_installed
from ..builds.releases import Release, find_release
from ..builds.sources import Source
from ..errors import SetupError
from ..execution.child import child_command
from ..inside.words import listed
from ..system.lifetime import dies_with_us
from ..system.progress import progress


@contextlib.contextmanager
def installed_ahead(sources: Sequence[Source]) -> Iterator[None]:
    """They come in the order of use. The run that needs a release says why its install failed."""
    releases = list(dict.fromkeys(source for source in sources if isinstance(source, Release)))
    later = [str(release) for release in releases[1:] if not is_installed(release)]
    if not later:
        yield
        return
    install_each([str(releases[0])])  # alone, so that the first verdict comes soon
    progress.print(f"Installing vLLM {listed(later)} meanwhile.")
    with tempfile.NamedTemporaryFile(prefix="vllm-workbook-") as order:
        command = child_command(Path(order.name), "campaigns.installing:install_each", later)
        with subprocess.Popen(command, stderr=subprocess.DEVNULL, preexec_fn=dies_with_us(), process_group=0) as child:
            try:
                yield
            finally:
                child.send_signal(signal.SIGINT)  # it removes what it had half installed


def install_each(releases: list[str]) -> None:
    for release in releases:
        with contextlib.suppress(SetupError):
            install(find_release(release))
