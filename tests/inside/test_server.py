"""`inside.serve`, on a real server."""

import socket

import pytest

from tests.support import alive, slowly
from vllm_workbook import Case, Engine, WrongAnswer

pytestmark = pytest.mark.build


def use_then_leave(engine_args, ending):
    import psutil

    from vllm_workbook.inside import ServerDied, ask, record, serve

    try:
        with serve(engine_args) as server:
            family = psutil.Process().children(recursive=True)
            sockets = [c for child in family for c in child.net_connections("tcp") if c.status == "LISTEN"]
            record("listening", [c.laddr for c in sockets])
            servers = [child for child in family if "resource_tracker" not in " ".join(child.cmdline())]
            seen = [
                ask(server, engine_args["model"], 2),
                server.metrics()["vllm:generation_tokens_total"],
                server.death(),
            ]
            if ending == "killed":
                servers[0].kill()
            raise KeyError
    except (KeyError, ServerDied) as error:
        psutil.wait_procs(servers, timeout=5)  # a signal takes a moment
        record("running", [child.pid for child in servers if child.is_running() and child.status() != "zombie"])
        record("pids", [child.pid for child in family])
        return [*seen, type(error).__name__]


@pytest.mark.parametrize(("ending", "raised"), [*slowly(("exception", "KeyError")), ("killed", "ServerDied")])
def test_a_server_answers_on_loopback_and_always_stops(ending, raised):
    case = Case("lora-reload-server", symptom=WrongAnswer())
    base, _ = case.models.with_adapters("tiny", [], words=["Meow"])
    engine_args = Engine(model=base, dtype="float16", max_model_len=128, block_size=case.block_size)
    arm = case.control(use_then_leave, engine_args, ending, expect=[["Hello"] * 2, 2.0, None, raised])
    assert arm.detail == "the right answer"
    assert arm.records["running"] == [[]]
    assert not any(map(alive, arm.records["pids"][0]))
    [listening] = arm.records["listening"]
    assert {host for host, _ in listening} == {"127.0.0.1"}
    for address in listening:
        with socket.socket() as probe:
            assert probe.connect_ex(tuple(address)) != 0
