"""`%%vllm` in a real kernel."""

import time

import pytest
from jupyter_client.manager import start_new_kernel

from tests.support import alive, build_of, edit, eventually

pytestmark = pytest.mark.build


@pytest.fixture(scope="module")
def kernel():
    build_of("0.30.0")
    manager, client = start_new_kernel()

    def execute(code, on_output=lambda _: None):
        printed = []

        def hook(message):
            if message["msg_type"] == "stream":
                printed.append(message["content"]["text"])
                on_output("".join(printed))

        reply = client.execute_interactive(code, output_hook=hook, timeout=600)["content"]
        return "".join(printed), f"{reply['ename']}: {reply['evalue']}" if reply["status"] == "error" else None

    execute.interrupt = manager.interrupt_kernel
    execute("%load_ext vllm_workbook")
    yield execute
    client.stop_channels()
    manager.shutdown_kernel()


def test_variables_travel_and_the_kernel_never_imports_vllm(kernel):
    kernel("n, secret = 20, 1")
    printed, error = kernel("%%vllm 0.30.0 -i n -o n,v\nimport vllm\nn, v = n + 1, vllm.__version__\n'secret' in dir()")
    assert (printed.endswith("False\n"), error) == (True, None)
    assert kernel("import sys; print(n, v, 'vllm' in sys.modules)") == ("21 0.30.0 False\n", None)


def test_a_patch_takes_effect(kernel, tmp_path):
    file = build_of("0.30.0").package / "lora/request.py"
    (tmp_path / "a b.diff").write_text(edit(file, "import msgspec\n", "import msgspec\nMENDED = 7\n"))
    code = f"%%vllm 0.30.0 -q -o seen --patch '{tmp_path}/a b.diff'\nfrom vllm.lora.request import MENDED as seen"
    assert kernel(code) == ("", None)
    assert kernel("print(seen)")[0] == "7\n"


def test_output_streams_and_an_interrupt_ends_the_cell(kernel):
    def interrupt(printed):
        if printed.endswith("is running\n"):
            kernel.interrupt()

    started = time.monotonic()
    code = "%%vllm 0.30.0\nimport os, time\nprint(f'{os.getpid()} is running')\ntime.sleep(500)"
    printed, error = kernel(code, interrupt)
    assert error.startswith("KeyboardInterrupt") and time.monotonic() - started < 400
    assert eventually(lambda: not alive(int(printed.split()[-3])))
    assert kernel("%%vllm 0.30.0\n1 + 1")[0].endswith("2\n")


@pytest.mark.parametrize(
    ("cell", "said"),
    [
        ("0.30.0 -o stale\n1 / 0", "CellFailed: in vLLM 0.30.0: ZeroDivisionError"),
        ("0.30.0 -o stale\npass", "the cell did not set stale"),
        ("0.30.0 -o stale\nstale = object()", "stale cannot travel"),
        ("0.30.0 -o stale --timeout 1\nimport time; time.sleep(60)", "still running after 1 s"),
        ("0.30.0 -i nothing\npass", "has no variable nothing"),
        ("0.30.0 -i get_ipython\npass", "get_ipython cannot go in"),
        ("0.30.0 --fixed\npass", "takes the fix of a Case"),
        ("0.30.0 --trce x\npass", "unrecognized arguments: --trce"),
        ("0.30.77\npass", "no vLLM release 0.30.77"),
    ],
)
def test_failures_are_named_and_leave_no_stale_value(kernel, cell, said):
    kernel("stale = 1")
    assert said in kernel(f"%%vllm {cell}")[1]
    assert kernel("print('stale' in dir())")[0] == f"{'-o stale' not in cell}\n"
