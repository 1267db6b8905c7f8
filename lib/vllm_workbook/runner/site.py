"""What a build's process is started with: an import path and variables."""

import os
import secrets
import shutil
from collections.abc import Mapping
from pathlib import Path

import platformdirs

from ..builds.build import Build
from ..builds.extras import added_packages
from ..builds.overlay import lay_overlay
from ..builds.support import misfits
from ..inside import settings
from ..inside.engine.tracer import TRACE_FILE
from ..inside.events import EVENTS_FILE
from ..inside.order import ADDED_PACKAGES, Order
from ..system.locations import PACKAGE, cache_folder, cache_root
from .devices import Device, compatibility_libraries
from .job import Job

OWN_PROCESS = "VLLM_ENABLE_V1_MULTIPROCESSING"
_SITE_CUSTOMIZE = """\
from pathlib import Path

from vllm_workbook.inside.engine.tracer import trace_if_asked
from vllm_workbook.inside.observe import install

install(Path(__file__).parent)
trace_if_asked()
"""
_FIRST_SEED = secrets.randbelow(2**31) + 1
_PLUGINS = """\
[vllm.general_plugins]
workbook_cpu = vllm_workbook.inside.cpu:install
[vllm.platform_plugins]
workbook_cpu = vllm_workbook.inside.cpu:choose_platform
"""


def lay_site(site: Path, build: Build, device: Device, for_script: bool) -> None:
    _forget_bytecode_of_past_sites(build, site)
    # Only `inside` goes on the path. The host's packages would shadow the build's.
    ours = site / "vllm_workbook"
    ours.mkdir(parents=True)
    (ours / "__init__.py").touch()
    (ours / "inside").symlink_to(PACKAGE / "inside")
    lay_overlay(build, site)
    (site / "sitecustomize.py").write_text(_SITE_CUSTOMIZE)
    Order(
        site=str(site),
        package=str(build.package_in(site)),
        version=build.version,
        device=device.kind,
        is_script=for_script,
        statements=build.watched_statements,
        whole_files=list(build.watched_files),
        untracked=sorted(build.untracked),
        caches=_caches(build),
        bytecode=str(kept_folder(build, "runtime", build.key, "changed")),
        is_confined=build.is_confined,
        misfits={str(seam): why for seam, why in misfits(build).items()},
    ).save()
    if device.kind == "cpu":
        plugin = site / "workbook_cpu-0.dist-info"
        plugin.mkdir()
        (plugin / "METADATA").write_text("Metadata-Version: 2.1\nName: workbook-cpu\nVersion: 0\n")
        (plugin / "entry_points.txt").write_text(_PLUGINS)


def _forget_bytecode_of_past_sites(build: Build, site: Path) -> None:
    """Bytecode is kept by path, and each site has a new one."""
    if not build.confinement and (kept := bytecode_folder(build)):
        scratches = site.parents[1]
        for folder in (kept / scratches.relative_to("/")).glob("vw-*"):
            if not (scratches / folder.name).exists():
                shutil.rmtree(folder, ignore_errors=True)


def _caches(build: Build) -> list[str]:
    """Where libraries keep downloads and compiled kernels, under names that follow from their content."""
    if build.confinement:
        return [str(cache_root()), *(str(build.confinement.own / name) for name in ("cache", ".cache"))]
    user = platformdirs.user_cache_path()
    folders = [
        cache_root(),
        cache_folder(),
        Path.home() / ".triton",
        *(user / name for name in ("huggingface", "torch", "flashinfer")),
    ]
    chosen = [os.environ.get(name) for name in ("HF_HOME", "HF_HUB_CACHE", "TORCH_HOME")]
    return [*map(str, folders), *filter(None, chosen)]


def hash_seed(number: int = 0) -> str:
    """Of a run with this number. A fork cannot change its parent's, so this process keeps to the same few."""
    return os.environ.get("PYTHONHASHSEED") or str(_FIRST_SEED + number)


def variables(job: Job, build: Build, device: Device) -> dict[str, str]:
    """A scenario's environment, except what names its scratch folder."""
    # A variable left over in the user's shell must not change what a scenario does.
    inherited = _inherited(build, dropped=("VLLM_", "PYTHON", "TRITON_INTERPRET"))
    # The user's own interpreter may find its vLLM through PYTHONPATH.
    ours = _ours(build, device, keep_path=build.release is None)
    ours["HF_HUB_OFFLINE"] = "1"  # the host fetched the models
    return inherited | ours | settings.environment(device.kind, build.version, job.env)


def script_variables(build: Build, device: Device) -> dict[str, str]:
    """A user's script keeps the user's variables: they may be part of the reproduction."""
    # PYTHONOPTIMIZE would take out its asserts.
    inherited = _inherited(build, dropped=("VLLM_WORKBOOK_", "PYTHONHOME", "PYTHONOPTIMIZE"))
    return inherited | _ours(build, device, keep_path=True) | script_settings(build, device)


def script_settings(build: Build, device: Device) -> dict[str, str]:
    """The variables of a script's that are worth reporting: the user's for vLLM, and what we set."""
    inherited = _inherited(build, dropped=("VLLM_WORKBOOK_",))
    chosen = {name: value for name, value in inherited.items() if name.startswith("VLLM_")}
    # In its own process the engine runs ahead of the script, so what shares a batch is a matter of timing.
    chosen.setdefault(OWN_PROCESS, "0")
    if device.kind == "cpu":
        chosen |= settings.cpu_variables(build.version, interpret_triton=True)
    elif shutil.which("nvcc") is None:
        chosen.setdefault("VLLM_USE_FLASHINFER_SAMPLER", "0")  # it cannot work without nvcc
    return chosen | settings.common_variables(device.kind)


def users_variables(build: Build) -> Mapping[str, str]:
    return build.confinement.environ if build.confinement else os.environ


def kept_folder(build: Build, *parts: str) -> Path:
    """For what its processes keep from one run to the next. A stranger's go when the experiment does."""
    return build.confinement.own.joinpath("cache", *parts) if build.confinement else cache_folder(*parts)


def _inherited(build: Build, dropped: tuple[str, ...]) -> dict[str, str]:
    from_the_kernel = ("MPLBACKEND", "FORCE_COLOR", "CLICOLOR", "JPY_")
    variables = users_variables(build).items()
    return {name: value for name, value in variables if not name.startswith(dropped + from_the_kernel)}


def _ours(build: Build, device: Device, keep_path: bool) -> dict[str, str]:
    users = users_variables(build)
    own_path = users.get("PYTHONPATH", "").split(os.pathsep) if keep_path else []
    gained = [str(added_packages(build, build.requirements))] if build.requirements else []
    runtime = kept_folder(build, "runtime", build.key)
    ours = {
        "PATH": os.pathsep.join([str(build.python.parent), users.get("PATH", os.defpath)]),
        "PYTHONPATH": os.pathsep.join(str(Path(entry).absolute()) for entry in gained + own_path if entry),
        "PYTHONDONTWRITEBYTECODE": "",
        "PYTHONPYCACHEPREFIX": str(bytecode_folder(build) or ""),
        "PYTHONUNBUFFERED": "1",
        "PYTHONUTF8": "1",
        "PYTHONHASHSEED": hash_seed(),
        "NO_COLOR": "1",
        "no_proxy": ",".join(filter(None, ["127.0.0.1,localhost", users.get("no_proxy") or users.get("NO_PROXY")])),
        "VLLM_CACHE_ROOT": str(runtime / "vllm"),
        "TRITON_CACHE_DIR": str(runtime / "triton"),
        "CUDA_VISIBLE_DEVICES": ",".join(str(gpu.index) for gpu in device.gpus),  # 0.11.0 rejects UUIDs
    }
    if gained:
        ours[ADDED_PACKAGES] = gained[0]
    if device.kind == "cuda" and (libraries := compatibility_libraries()):
        # vLLM sets this too, but the loader reads it only when a process starts.
        ours["LD_LIBRARY_PATH"] = os.pathsep.join(filter(None, [str(libraries), users.get("LD_LIBRARY_PATH")]))
    return ours | (build.confinement.rules() if build.confinement else {})


def bytecode_folder(build: Build) -> Path | None:
    """Nothing may be written into the user's own vLLM, and without bytecode each process would compile it again."""
    return None if build.release else kept_folder(build, "runtime", build.key, "bytecode")


def with_site(environment: dict[str, str], site: Path) -> dict[str, str]:
    return environment | {"PYTHONPATH": os.pathsep.join(filter(None, [str(site), environment["PYTHONPATH"]]))}


def trace_variables(trace: Path | None) -> dict[str, str]:
    if trace is None:
        return {}
    trace.write_bytes(b"")
    return {TRACE_FILE: str(trace.absolute())}


def scratch_variables(scratch: Path, build: Build) -> dict[str, str]:
    temporary = scratch
    if build.confinement:  # it may make no link in `scratch`, where we read
        (temporary := build.confinement.own / scratch.name).mkdir()
    return {"TMPDIR": str(temporary), EVENTS_FILE: str(scratch / "events.jsonl")}
