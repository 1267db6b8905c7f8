"""`replace`, on a made-up library, and that nothing in `inside` changes vLLM, torch or Triton in another way."""

import ast
import json
import sys
from types import ModuleType

import pytest

from vllm_workbook.inside import replacing
from vllm_workbook.inside.events import EVENTS_FILE, disclose
from vllm_workbook.inside.hooks import passed_on
from vllm_workbook.inside.replacing import BrokenPart, call_counts, instead, replace, require
from vllm_workbook.inside.seams import Part, Seam
from vllm_workbook.system.locations import PACKAGE

SOURCE = """
class Pool:
    def take(self, count, spare=0): return 10 // count
    @classmethod
    def named(cls, name): return cls.__name__ + name
"""


@pytest.fixture
def library(monkeypatch):
    module = ModuleType("made_up")
    exec(compile(SOURCE, "/made_up.py", "exec"), vars(module))
    monkeypatch.setitem(sys.modules, "made_up", module)
    monkeypatch.setattr(replacing, "SEAMS", [])
    monkeypatch.setattr(replacing.order, "version", "0.36.0")
    return module


@pytest.fixture
def events(tmp_path, monkeypatch):
    (file := tmp_path / "events").touch()
    monkeypatch.setenv(EVENTS_FILE, str(file))
    disclose.cache_clear()
    return lambda: [(kind, *fields) for kind, fields in map(json.loads, file.read_text().splitlines())]


def seam(name, parameters, **more):
    replacing.SEAMS.append(Seam(Part.HUNT, ("made_up",), name, parameters, **more))
    return replacing.SEAMS[-1]


def test_calls_are_counted_and_listed_once_and_the_change_can_be_undone(library, events):
    take = seam("Pool.take", "self count [spare] [late]", stand_in="take")
    undo = replace(take, lambda original, pool, count: original(pool, count) + 1)
    replace(seam("Pool.named", "cls name|title"), lambda original, kind, name: original(kind, name.upper()))
    assert events() == []
    assert [library.Pool().take(5), library.Pool().take(2), call_counts[take]] == [3, 6, 2]
    assert events() == [("SeamUsed", "made_up.Pool.take"), ("StandInUsed", "take")]
    undo()
    require(Part.HUNT)
    assert (library.Pool().take(5), library.Pool.named("a")) == (2, "PoolA")


@pytest.mark.parametrize("known", ["self count", "self spare count", "self count spare late", "self number spare"])
def test_other_parameters_are_refused_when_it_is_called(library, events, known):
    replace(seam("Pool.take", known), passed_on)
    assert events() == []
    with pytest.raises(BrokenPart, match=r"takes \(self, count, spare\)"):
        library.Pool().take(5)
    assert [event[0] for event in events()] == ["HookFailed"]


@pytest.mark.parametrize("name", ["Pool.give", "Lake.take", "take"])
def test_one_that_is_gone_is_refused_when_its_part_is_needed(library, events, name):
    replace(seam(name, "self"), passed_on)
    require(Part.SERVERS)
    with pytest.raises(BrokenPart, match=f"{name} is gone"):
        require(Part.HUNT)
    assert [event[0] for event in events()] == ["HookFailed"]


def test_a_stand_in_refuses_a_further_argument_and_only_our_failures_are_reported(library, events):
    undo = replace(seam("Pool.take", "self count ..."), passed_on)
    with pytest.raises(ZeroDivisionError):
        library.Pool().take(0)
    assert [event[0] for event in events()] == ["SeamUsed"]
    undo()
    replace(seam("Pool.take", "self count ..."), instead(lambda _pool, count: count))
    with pytest.raises(TypeError):
        library.Pool().take(5, spare=1)
    assert events()[-1][0] == "HookFailed" and "'spare'" in events()[-1][1]


# All else that `inside` assigns to, outside its own objects. Add to it only what is not a library's code.
_SETTINGS = {  # of one engine or model
    "checkup/families.py": {"config.initializer_range", "config.max_position_embeddings"},
    "cpu/for_scripts.py": {
        *("arguments.block_size", "arguments.enforce_eager", "config.cache_config.kv_cache_memory_bytes"),
    },
    "cpu/gpu_paths.py": {"config.scheduler_config.async_scheduling"},
    "engine/planning.py": {"config.cache_config.kv_cache_layout", "config.parallel_config.pipeline_parallel_size"},
    "miniature/swapping.py": {
        *("arguments.config_format", "arguments.hf_config_path", "arguments.load_format", "arguments.model"),
        *("setattr(arguments)", "arguments.served_model_name", "arguments.tokenizer_mode"),
    },
    "models/pets.py": {"tokenizer.pre_tokenizer"},
    "models/reciting.py": {"tokenizer.decoder"},
    "models/untrained.py": {"config.initializer_range"},
}
_STATE = {  # of one object that a replacement or the hunt is making
    "cpu/interpreter.py": {"executor.grid", "result.handle.data", "vars(block).update", "vars(tensor).update"},
    "engine/tracer.py": {"known.blocks", "known.preemptions", "known.table", "scheduler._workbook_tracer"},
    "engine/weightless.py": {"core.model_executor.requests"},
    "targets/scheduler/engines.py": {
        *("config.cache_config", "config.cache_config.num_gpu_blocks_override", "core.batch_queue"),
        *("core.scheduler", "core.step_fn", "scheduler.make_another"),
    },
    "targets/connectors/tier.py": {
        *("half.worker", "half._kv_caches", "self._connector.worker_handler._backend"),
        "output.result().kv_connector_output",
    },
    "targets/connectors/late_copies.py": {
        *("half.worker", "connector.worker_handler._backend", "connector.bind_connector_metadata"),
    },
    "targets/front_end/server.py": {"self._app.state", "self.core.constraint", "self.core.is_unread"}
    | {"arguments.disable_log_stats"},
    "targets/front_end/playing.py": {"core.step", "core.reply"},
    "targets/scheduler/ledger.py": {"row.accepted", "row.column", "row.computed"},
    "order.py": {"vars(self).update"},
    "serving/stress.py": {"history[-2].end"},
}
_PYTHONS_OWN = {  # and uvicorn's
    "hooks.py": {"setattr(owner)", "wrap(spec.loader)"},
    "observe/calls.py": {"_importer._find_and_load"},
    "observe/errors.py": {"wrap(module.BaseProcess)", "wrap(module.Future)"},
    "observe/lines.py": {"vars(_ran)['_dynamo_marked_constant']", "vars(builtins).update", "node.body"},
    "observe/processes.py": {"wrap(spec.loader)"},
    "process/imports.py": {"environ.__delitem__", "environ.__getitem__", "environ.__setitem__"},
    "process/scenario.py": {"sys.modules['scenario']"},
    "path/runners.py": {"wrap(module.DocTestRunner)", "wrap(module.TestResult)", "wrap(module.TestCase)"},
    "path/following.py": {"vars(builtins).update", "wrap(rewriting)", "wrap(stream)"},
    # Nodes of the user's syntax tree.
    "path/probes.py": {"handler.body", "node.finalbody", "node.orelse", "node.body", "probe.value.args", "first.iter"}
    | {"part.body", "part.orelse", "attempt.finalbody", "node.iter", "case.body"},
    "script/launch.py": {"module.__file__", "error.__traceback__", "sys.modules['__main__']", "vars(module).update"},
    "serving/exchanges.py": {"config.loaded_app", "wrap(module.Config)"},
}
ALLOWED = {
    "replacing.py": {"delattr(owner)", "setattr(owner)"},
    # The same statements, compiled again with counters between them.
    "hunt/coverage.py": {"function.__code__", "setattr(node)", "vars(module)[_HITS]"},
    **_SETTINGS,
    **_STATE,
    **_PYTHONS_OWN,
}


def is_standard(node):
    names = ast.unparse(node).split(".")
    return names[0] in sys.stdlib_module_names and "modules[" not in "".join(names)


def changes_in(source):
    """Each assignment to an attribute of anything but `self`, and each call that could hide one."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Attribute | ast.Subscript) and not isinstance(node.ctx, ast.Load):
            text = ast.unparse(node)
            is_attribute = (
                isinstance(node, ast.Attribute) and ast.unparse(node.value) != "self" and not is_standard(node)
            )
            if is_attribute or any(way in text for way in ("vars(", "__dict__", "sys.modules[", "__globals__")):
                yield text
        elif isinstance(node, ast.Call):
            name = ast.unparse(node.func)
            if name in ("wrap", "setattr", "delattr") or "mock." in name or name.startswith("patch."):
                if not is_standard(node.args[0]):
                    yield f"{name}({ast.unparse(node.args[0])})"
            elif name.endswith((".update", ".__setattr__")) and any(way in name for way in ("vars(", "__")):
                yield name


@pytest.mark.parametrize(
    "line",
    [
        "module.Scheduler.schedule = ours",
        "torch.ops._C.op, other = ours, 1",
        "setattr(builder, name, ours)",
        "vars(module)['name'] = ours",
        "module.__dict__.update(name=ours)",
        "with mock.patch.object(torch.Tensor, 'is_cuda', True): pass",
        "wrap(module.Scheduler, 'schedule')(ours)",
        "sys.modules['vllm.envs'] = ours",
        "del tl.load",
        "self._cache.free = ours",
    ],
)
def test_each_other_way_is_noticed(line):
    assert len(list(changes_in(line))) == 1


def test_nothing_changes_a_library_in_another_way():
    inside = PACKAGE / "inside"
    found = {str(path.relative_to(inside)): set(changes_in(path.read_text())) for path in inside.rglob("*.py")}
    assert {name: changes for name, changes in found.items() if changes} == ALLOWED
