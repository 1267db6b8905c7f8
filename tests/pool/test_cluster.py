"""`--ray`, on a real cluster of two nodes on loopback."""

import json
import os
import re
import secrets
import socket
import subprocess
import sys
import tempfile

import psutil
import pytest

from tests.support import CALLS_VLLM, COMMAND, build_of, eventually, result_in, workbook

# Without the second, Ray would swap the loopback address for the machine's own.
QUIET = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
QUIET |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


CLUSTER = """
import sys
from ray.cluster_utils import Cluster

node = {"num_cpus": 1, "memory": 6 * 2**30, "object_store_memory": 10**8}
node |= {"node_ip_address": "127.0.0.1", "include_dashboard": False}
cluster = Cluster()
cluster.add_node(**node, ray_client_server_port=int(sys.argv[1]))
cluster.add_node(**node)
print("at", cluster.address, flush=True)
sys.stdin.read()
cluster.shutdown()
"""


@pytest.fixture(scope="module")
def addresses():
    """The cluster ends when its standard input does, so it cannot outlive the tests."""
    with tempfile.TemporaryDirectory() as scratch:
        variables = os.environ | QUIET | {"RAY_TMPDIR": scratch}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen(
            [sys.executable, "-c", CLUSTER, str(port := free_port())], env=variables, cwd=scratch, **pipes
        ) as cluster:
            yield next(line.split()[1] for line in cluster.stdout if line.startswith("at ")), f"ray://127.0.0.1:{port}"


JOBS = """
import os, sys
from vllm_workbook.pool.cluster import cluster
def dies(file):
    open(file, "a").write(".")
    os._exit(1)
with cluster(sys.argv[1], 2**32) as (executor, room):
    print("=", room, repr(executor.submit(os.getenv, "CUDA_VISIBLE_DEVICES").result()))
    print("=", type(executor.submit(dies, os.path.abspath("tries")).exception()).__name__, len(open("tries").read()))
try:
    cluster(sys.argv[1], 2**33).__enter__()
except Exception as error:
    print("=", error)
"""


@pytest.mark.full
def test_a_job_gets_only_what_it_reserved_and_is_not_retried_for_ever(addresses, tmp_path):
    done = subprocess.run(
        [sys.executable, "-c", JOBS, addresses[0]], cwd=tmp_path, env=os.environ | QUIET, capture_output=True, text=True
    )
    hidden, tries, refusal = re.findall(r"(?m)^= (.*)", done.stdout)
    assert (hidden, tries, "8 GiB of memory" in refusal) == ("2 ''", "SetupError 6", True)


def test_an_address_where_nothing_listens_fails_at_once(tmp_path):
    done = workbook("hunt", "--vllm", "0.36.0", "--ray", f"127.0.0.1:{free_port()}", cwd=tmp_path)
    assert (done.returncode, "No Ray cluster answers" in done.stderr) == (125, True)


@pytest.mark.build
def test_a_matrix_runs_on_both_nodes_and_survives_a_lost_worker(addresses, tmp_path):
    for release in ("0.28.0", "0.30.0"):
        build_of(release)
    seen = tmp_path / "seen"
    seen.mkdir()
    (tmp_path / "rule.txt").write_text("0.28.0")
    (tmp_path / "s.py").write_text(f"""\
{CALLS_VLLM}import importlib.metadata, os
seen = pathlib.Path({str(seen)!r})
if not (seen / "go").exists():
    (seen / str(os.getpid())).touch()
    while not (seen / "go").exists():
        time.sleep(0.1)
assert importlib.metadata.version("vllm") != pathlib.Path("rule.txt").read_text()
""")
    command = [*COMMAND, "matrix", "s.py", "--releases", "0.28.0,0.30.0", "--ray", addresses[1]]
    with subprocess.Popen(command, cwd=tmp_path, env=os.environ | QUIET) as matrix:
        try:
            eventually(lambda: len(list(seen.iterdir())) == 2, 180)
            lineages = [psutil.Process(int(path.name)).parents() for path in seen.iterdir()]
            nodes = {process.pid for lineage in lineages for process in lineage if process.name() == "raylet"}
            family = [each for node in nodes for each in psutil.Process(node).parent().children(recursive=True)]
            hosts = {c.laddr.ip for each in family for c in each.net_connections("tcp") if c.status == "LISTEN"}
            next(process for process in lineages[0] if process.name().startswith("ray::")).kill()
        finally:
            (seen / "go").touch()
    assert (matrix.returncode, len(nodes)) == (0, 2)
    assert hosts <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}
    verdicts = [result_in(tmp_path / f"out/{release}/s.py")["verdict"] for release in ("0.28.0", "0.30.0")]
    assert verdicts == ["reproduced", "not-reproduced"]
    assert "2 of 2 cells are done" in workbook(*command[len(COMMAND) :], cwd=tmp_path, env=QUIET).stderr


@pytest.mark.build
@pytest.mark.full
def test_a_hunt_searches_on_the_cluster_and_confirms_here(addresses, tmp_path):
    done = workbook("hunt", "--vllm", "0.36.0", "--seconds", 3, "--ray", addresses[1], cwd=tmp_path, env=QUIET)
    assert (done.returncode, "2 at a time" in done.stderr) == (1, True), done.stderr
    assert any(each["confirmed"] for each in json.loads((tmp_path / "out/hunt.json").read_text())["findings"])
