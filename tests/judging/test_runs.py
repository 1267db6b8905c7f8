import pytest

from vllm_workbook import AllDifferent, Prefix, Raises, Stalls, WrongAnswer
from vllm_workbook.judging.expectations import mismatches
from vllm_workbook.judge import judge
from vllm_workbook.runner.failures import Failure, Frame, logged_failures, root_cause
from vllm_workbook.runner.run import Run

KEY_ERROR = Raises("KeyError", at="convert_mapping")
SCENARIO, VLLM = ("<scenario>", "ask"), ("vllm/lora/utils.py", "convert_mapping")


def raised(kind, *frames, message="4"):
    frames = [Frame(file=file, line=1, function=function) for file, function in frames]
    return Run("raised", failure=Failure(type=kind, message=message, frames=frames))


@pytest.mark.parametrize(
    ("run", "symptom", "outcome"),
    [
        (Run("returned", value=["Meow"]), KEY_ERROR, "healthy"),
        (Run("returned", value=["Hello"]), KEY_ERROR, "other-failure"),
        (Run("returned", value=None), KEY_ERROR, "other-failure"),
        (Run("returned", value=["Hello"]), WrongAnswer(), "symptom"),
        (Run("returned", value=["Meow"], events={"stall": ["stuck"]}), Stalls(), "symptom"),
        (Run("returned", value=["Meow"], events={"stall": ["stuck"]}), WrongAnswer(), "other-failure"),
        (raised("KeyError", SCENARIO, VLLM), KEY_ERROR, "symptom"),
        (raised("KeyError", SCENARIO, VLLM, ("torch/x.py", "f")), KEY_ERROR, "symptom"),
        (raised("KeyError", SCENARIO, ("vllm/x.py", "elsewhere")), KEY_ERROR, "other-failure"),
        (raised("ValueError", SCENARIO, VLLM), KEY_ERROR, "other-failure"),
        (raised("AssertionError", SCENARIO), KEY_ERROR, "other-failure"),
        (raised("KeyError", ("<scenario>", "convert_mapping")), KEY_ERROR, "could-not-run"),
        (raised("ModuleNotFoundError", SCENARIO), KEY_ERROR, "could-not-run"),
        (raised("KeyError", VLLM, ("vllm_workbook/inside/cpu/kernels.py", "store")), KEY_ERROR, "could-not-run"),
        (raised("OSError", VLLM, message="No space left on device"), KEY_ERROR, "could-not-run"),
        (raised("OutOfMemoryError", VLLM, message="CUDA out of memory"), KEY_ERROR, "could-not-run"),
        (
            raised("AttributeError", VLLM, message="'_OpNamespace' '_C' object has no attribute 'x'"),
            KEY_ERROR,
            "could-not-run",
        ),
        (Run("died", status=-11), KEY_ERROR, "other-failure"),
        (Run("died", status=0), KEY_ERROR, "other-failure"),
        (Run("died", status=-9), KEY_ERROR, "could-not-run"),
        (Run("aborted", value=["Meow"]), KEY_ERROR, "could-not-run"),
        (Run("hung"), Stalls(), "other-failure"),
    ],
)
def test_outcomes(run, symptom, outcome):
    assert judge(run, ["Meow"], symptom, hang_counts=True)[0] == outcome


def test_a_hang_under_a_tight_limit_says_nothing():
    assert judge(Run("hung"), [], Stalls(), hang_counts=False)[0] == "could-not-run"


@pytest.mark.parametrize(
    ("expected", "value", "right"),
    [
        ((1, 2), [1, 2], True),
        ([1, 2], [1, 2, 3], False),
        (True, 1, False),
        ({"a": 1}, {"a": 1, "b": 2}, False),
        ({"a": 1, "b": 2}, {"a": 1}, False),
        ({"a": Prefix([1, 2, 3], at_least=2)}, {"a": [1, 2]}, True),
        (Prefix([1, 2, 3], at_least=2), [1], False),
        (Prefix([1, 2, 3], at_least=0), [1, 3], False),
        (Prefix([1], at_least=0), [1, 2], False),
        (AllDifferent(), ["Meow", "Woof"], True),
        (AllDifferent(), ["Meow", "Meow"], False),
        (AllDifferent(), ["Meow", ""], False),
        (AllDifferent(), [], False),
    ],
)
def test_right_answers(expected, value, right):
    assert (not mismatches(expected, value)) is right


LOG = """\
WARNING 01-02 03:04:05 [x.py:1] Traceback (most recent call last):
WARNING 01-02 03:04:05 [x.py:1]   File "/env/site-packages/vllm/x.py", line 1, in optional
WARNING 01-02 03:04:05 [x.py:1] ImportError: harmless
(Worker_PP1 pid=7) ERROR 01-02 03:04:05 [e.py:3] Could not download; carrying on
(Worker_PP1 pid=7) ERROR 01-02 03:04:05 [e.py:3] Traceback (most recent call last):
(Worker_PP1 pid=7) ERROR 01-02 03:04:05 [e.py:3]   File "/env/site-packages/vllm/x.py", line 1, in download
(Worker_PP1 pid=7) ERROR 01-02 03:04:05 [e.py:3] OSError: survived
(Worker_PP1 pid=7) ERROR 01-02 03:04:05 [e.py:9] WorkerProc hit an exception.
\x1b[1;36m(Worker_PP1 pid=7)\x1b[0;0m ERROR 01-02 03:04:05 [e.py:9] Traceback (most recent call last):
(Worker_PP1 pid=7) ERROR 01-02 03:04:05 [e.py:9]   File "/env/site-packages/vllm/utils.py", line 426, in allocate
(Worker_PP0 pid=6) Shutdown: another process interrupts
(Worker_PP1 pid=7) ERROR 01-02 03:04:05 [e.py:9]     group = next(
(Worker_PP1 pid=7) ERROR 01-02 03:04:05 [e.py:9]             ^^^^^
(Worker_PP1 pid=7) ERROR 01-02 03:04:05 [e.py:9] StopIteration
Traceback (most recent call last):
  File "/env/site-packages/vllm/executor.py", line 2, in get_response
RuntimeError: Worker failed with error '', please check the stack trace above
"""


def test_a_wrapper_is_followed_to_the_workers_exception():
    cause = root_cause(logged_failures(LOG)[-1], LOG).relative_to("/env/site-packages")
    assert (str(cause), str(cause.vllm_frame)) == ("StopIteration", "vllm/utils.py:426 in allocate")
    assert cause.vllm_frame.code == "group = next("


def test_another_exception_is_not_replaced_by_a_logged_one():
    own = Failure(type="KeyError", message="4", frames=[])
    assert root_cause(own, LOG) == own


@pytest.mark.parametrize("names", ["", "(Worker_PP0 pid=6) ", "(Worker_PP0 pid=6) (Worker_PP1 pid=7) "])
@pytest.mark.parametrize("text", ["WorkerProc hit", "line 426", "group = next(", "] StopIteration"])
def test_the_cause_is_found_when_two_processes_mix_up_their_names(text, names):
    lines = [names + line.partition(") ")[2] if text in line else line for line in LOG.splitlines()]
    cause = root_cause(logged_failures(LOG)[-1], "\n".join(lines)).relative_to("/env/site-packages")
    assert (cause.type, cause.vllm_frame.code) == ("StopIteration", "group = next(")


def test_what_a_client_saw_of_a_servers_death_is_not_its_cause():
    client = 'Traceback (most recent call last):\n  File "<scenario>", line 1, in ask\n'
    log = "".join(LOG.splitlines(True)[3:7]) + f"{client}AssertionError: refused\n"
    log += f"During handling of the above exception, another exception occurred:\n{client}ServerDied: gone\n"
    assert root_cause(logged_failures(log)[-1], log).type == "OSError"
