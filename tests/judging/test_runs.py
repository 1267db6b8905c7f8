import pytest

from vllm_workbook import AllDifferent, Prefix, Raises, Stalls, WrongAnswer
from vllm_workbook.experiment.subjects import _options_in
from vllm_workbook.inside.events import Exchanged, Outlined, Step
from vllm_workbook.inside.observe.tracebacks import first_cause
from vllm_workbook.judging.arms import judge_arm, settle
from vllm_workbook.judging.expectations import mismatches
from vllm_workbook.judging.question import Question
from vllm_workbook.results.failures import Failure, Frame, Places
from vllm_workbook.results.result import ArmRecord
from vllm_workbook.results.run import Run, Sighting

KEY_ERROR = Raises("KeyError", at="convert_mapping")
PLACES = Places(vllm=("/env/site-packages/vllm",), workbook=("/site/vllm_workbook",))
SCENARIO, VLLM = ("<scenario>", "ask"), ("/env/site-packages/vllm/lora/utils.py", "convert_mapping")
TORCH, ELSEWHERE = ("/env/site-packages/torch/x.py", "f"), ("/env/site-packages/vllm/x.py", "elsewhere")
STAND_IN = ("/site/vllm_workbook/inside/cpu/kernels.py", "store")
HOOK, PASSED_ON = (("/site/vllm_workbook/inside/hooks.py", name) for name in ("wrapped", "passed_on"))
GDN = ("/env/site-packages/vllm/model_executor/layers/mamba/ops/cpu/gdn_attention.py", "f")
INTERPRETER = ("/env/site-packages/triton/runtime/interpreter.py", "f")


def ran(ending, events=None, **fields):
    return Run(ending=ending, events={"VllmCalled": [[]]} | (events or {}), **fields)


def raised(kind, *frames, message="4", events=None, **more):
    frames = [Frame(file=file, line=1, function=function) for file, function in frames]
    failure = PLACES.locate(Failure(type=kind, message=message, frames=frames, **more))
    return ran("raised", events, errors=[Sighting(failure=failure, fate="fatal", in_main=True, calls_before=1)])


def judged(run, symptom, role="stock", control_seconds=1, **asked):
    arm = ArmRecord(role=role, label="", outcome="could-not-run", detail="")
    judge_arm(arm, run, "", Question(**{"is_script": False, "symptom": symptom, "expected": ["Meow"]} | asked))
    control = ArmRecord(role="control", label="", outcome="healthy", detail="", cause="passed", seconds=control_seconds)
    settle([control, arm], timeout=600)
    return arm


@pytest.mark.parametrize(
    ("run", "symptom", "outcome"),
    [
        (ran("returned", value=["Meow"]), KEY_ERROR, "healthy"),
        (ran("returned", value=["Hello"]), KEY_ERROR, "other-failure"),
        (ran("returned", value=None), KEY_ERROR, "other-failure"),
        (ran("returned", value=["Hello"]), WrongAnswer(), "symptom"),
        (ran("returned", value=["Meow"], events={"Stalled": [["stuck"]]}), Stalls(), "symptom"),
        (ran("returned", value=["Meow"], events={"Stalled": [["stuck"]]}), WrongAnswer(), "other-failure"),
        (raised("KeyError", SCENARIO, VLLM), KEY_ERROR, "symptom"),
        (raised("KeyError", SCENARIO, VLLM, TORCH), KEY_ERROR, "symptom"),
        (raised("KeyError", SCENARIO, ELSEWHERE), KEY_ERROR, "other-failure"),
        (raised("ValueError", SCENARIO, VLLM), KEY_ERROR, "other-failure"),
        (raised("AssertionError", SCENARIO, deliberate=True), KEY_ERROR, "other-failure"),
        (raised("RuntimeError", SCENARIO, deliberate=True), KEY_ERROR, "could-not-run"),
        (raised("KeyError", SCENARIO, VLLM, HOOK, PASSED_ON, TORCH), KEY_ERROR, "symptom"),
        (raised("KeyError", SCENARIO, VLLM, HOOK, TORCH), KEY_ERROR, "could-not-run"),
        (raised("KeyError", SCENARIO, VLLM, events={"HookFailed": [["x"]]}), KEY_ERROR, "could-not-run"),
        (ran("returned", {"HookFailed": [["x"]]}, value=["Meow"]), KEY_ERROR, "could-not-run"),
        (ran("returned", {"HookFailed": [["x"]]}, value=["Hello"]), WrongAnswer(), "could-not-run"),
        (Run(ending="returned", value=["Hello"]), WrongAnswer(), "could-not-run"),
        (raised("KeyError", ("<scenario>", "convert_mapping")), KEY_ERROR, "could-not-run"),
        (raised("ModuleNotFoundError", SCENARIO), KEY_ERROR, "could-not-run"),
        (raised("KeyError", VLLM, STAND_IN), KEY_ERROR, "could-not-run"),
        (raised("OSError", VLLM, message="No space left on device"), KEY_ERROR, "could-not-run"),
        (raised("OutOfMemoryError", VLLM, message="CUDA out of memory"), KEY_ERROR, "could-not-run"),
        (
            raised("AttributeError", VLLM, message="'_OpNamespace' '_C' object has no attribute 'x'"),
            KEY_ERROR,
            "could-not-run",
        ),
        (ran("died", status=-11), KEY_ERROR, "other-failure"),
        (ran("died", status=0), KEY_ERROR, "other-failure"),
        (ran("died", status=-9), KEY_ERROR, "could-not-run"),
        (ran("aborted", value=["Meow"]), KEY_ERROR, "could-not-run"),
        (ran("hung"), Stalls(), "other-failure"),
    ],
)
def test_outcomes(run, symptom, outcome):
    assert judged(run, symptom).outcome == outcome


@pytest.mark.parametrize(
    ("module", "cause"), [("vllm.lora.forgotten", "vllm-exception"), ("vllm._C", "not-found"), ("absent", "not-found")]
)
def test_a_fix_fails_if_it_imports_a_file_that_it_forgot_to_add(module, cause):
    run = raised("ModuleNotFoundError", VLLM, message=f"No module named '{module}'")
    assert judged(run, None, role="fixed", is_script=True, patched={"vllm/lora/utils.py"}).cause == cause


def test_a_hang_under_a_tight_limit_says_nothing():
    assert judged(ran("hung"), Stalls(), control_seconds=400).outcome == "could-not-run"


@pytest.mark.parametrize("role", ["stock", "fixed"])
@pytest.mark.parametrize("asked", [{"is_script": True, "symptom": None}, {"symptom": WrongAnswer()}])
@pytest.mark.parametrize(
    ("run", "cause"),
    [
        (raised("ValueError", VLLM, INTERPRETER, message="numpy data itemsize (32 bits) exceeds"), "cpu-mode"),
        (raised("AssertionError", GDN, message="needs BF16"), "cpu-mode"),
        (raised("AttributeError", VLLM, lacking_in="vllm.v1.worker.cpu_model_runner"), "cpu-mode"),
        (raised("IndexError", VLLM, STAND_IN), "workbook"),
        (raised("NotImplementedError", VLLM, message="Sparse Attention is not supported on CPU."), "cpu-mode"),
        (raised("RuntimeError", VLLM, message="Engine core initialization failed. {'Core': -9}"), "engine-vanished"),
    ],
)
def test_what_cpu_mode_causes_is_never_held_against_vllm_or_a_fix(run, cause, asked, role):
    arm = judged(run, role=role, **asked)
    assert (arm.outcome, arm.cause) == ("could-not-run", cause)


@pytest.mark.parametrize(
    "message",
    [
        "NCCL error: unhandled system error (run with NCCL_DEBUG=INFO for details)",
        "CUDA error: CUDA-capable device(s) is/are busy or unavailable",
        "CUDA error: the provided PTX was compiled with an unsupported toolchain.",
        "ptxas fatal   : Value 'sm_103a' is not defined for option 'gpu-name'",
        "Ninja build failed. Ninja output:",
        "Bfloat16 is only supported on GPUs with compute capability of at least 8.0.",
        "CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`",
        "Error in memory profiling. Initial free memory 78 GiB, current free memory 79 GiB.",
        "Insufficient space in /dev/shm for a queue: 160 MiB required, 64 MiB free.",
    ],
)
def test_a_gpu_boxs_own_trouble_is_not_the_symptom(message):
    assert judged(raised("RuntimeError", VLLM, message=message), None, is_script=True, device="cuda").cause == "machine"


def test_a_fault_in_a_kernel_still_is():
    run = raised("RuntimeError", VLLM, message="CUDA error: an illegal memory access was encountered")
    assert judged(run, None, is_script=True, device="cuda").outcome == "symptom"


def test_a_failure_in_the_cpu_backend_counts_if_the_fix_is_there():
    patched = frozenset({GDN[0].removeprefix("/env/site-packages/")})
    assert judged(raised("AssertionError", GDN), None, is_script=True, patched=patched).outcome == "symptom"


@pytest.mark.parametrize(
    ("text", "cause"), [("LLM(old=1)", "interface"), ("old = LLM()  # not old=1", "vllm-exception")]
)
def test_an_unknown_keyword_is_the_scripts_only_if_the_script_has_it(text, cause):
    run = raised("TypeError", SCENARIO, VLLM, unknown_keyword="old")
    assert judged(run, None, is_script=True, options=_options_in([text])).cause == cause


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
    cause = PLACES.locate(Failure(**first_cause(LOG)))
    assert (str(cause), str(cause.vllm_frame)) == ("StopIteration", "vllm/utils.py:426 in allocate")
    assert cause.vllm_frame.code == "group = next("


def test_another_exception_is_not_replaced_by_a_logged_one():
    run = raised("KeyError", SCENARIO, VLLM)
    run.errors.insert(0, Sighting(failure=PLACES.locate(Failure(**first_cause(LOG))), fate="logged"))
    assert judged(run, KEY_ERROR).outcome == "symptom"


@pytest.mark.parametrize("names", ["", "(Worker_PP0 pid=6) ", "(Worker_PP0 pid=6) (Worker_PP1 pid=7) "])
@pytest.mark.parametrize("text", ["WorkerProc hit", "line 426", "group = next(", "] StopIteration"])
def test_the_cause_is_found_when_two_processes_mix_up_their_names(text, names):
    lines = [names + line.partition(") ")[2] if text in line else line for line in LOG.splitlines()]
    cause = PLACES.locate(Failure(**first_cause("\n".join(lines))))
    assert (cause.type, cause.vllm_frame.code) == ("StopIteration", "group = next(")


def test_what_a_client_saw_of_a_servers_death_is_not_its_cause():
    client = 'Traceback (most recent call last):\n  File "<scenario>", line 1, in ask\n'
    log = "".join(LOG.splitlines(True)[3:7]) + f"{client}AssertionError: refused\n"
    log += f"During handling of the above exception, another exception occurred:\n{client}ServerDied: gone\n"
    assert first_cause(log)["type"] == "OSError"


@pytest.mark.parametrize(
    ("kind", "deliberate", "frame", "symptom", "outcome"),
    [
        ("ValueError", True, VLLM, None, "could-not-run"),
        ("VLLMValidationError", True, VLLM, None, "could-not-run"),
        ("ValueError", True, VLLM, "ValueError", "symptom"),
        ("ValueError", False, VLLM, None, "symptom"),
        ("ValueError", True, ("/env/site-packages/vllm/v1/core/sched/scheduler.py", "schedule"), None, "symptom"),
    ],
)
def test_a_refusal_of_a_script_s_value_is_no_symptom_unless_named(kind, deliberate, frame, symptom, outcome):
    assert judged(raised(kind, SCENARIO, frame, deliberate=deliberate), symptom, is_script=True).outcome == outcome


@pytest.mark.parametrize("can_fail", [False, True])
def test_a_refused_request_that_nothing_checks_was_left_out(can_fail):
    refused = Exchanged(**dict.fromkeys(Exchanged._fields, "") | {"status": 400, "response": '{"message": "Bad n"}'})
    run = ran(
        "returned", {"Exchanged": [refused], "Outlined": [Outlined([Step("a.py:1:0", can_fail=can_fail)])]}, value=0
    )
    assert ("Bad n" in "".join(judged(run, None, is_script=True).left_out)) != can_fail


def test_a_client_that_fails_because_its_server_never_started_shows_nothing():
    run = ran("returned", {"ServerSeen": [["never started"]]}, value=1)
    assert judged(run, None, is_script=True, server="with a client").cause == "server-not-started"
