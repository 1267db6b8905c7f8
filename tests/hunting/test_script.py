import subprocess
import sys
from random import Random

from tests.hunting.examples import example
from vllm_workbook.hunting.script import script_for
from vllm_workbook.inside.hunt.drawing import SETTINGS, draw_engine, draw_requests
from vllm_workbook.inside.hunt.models import MODELS


def test_every_kind_of_workload_gives_a_script_with_no_undefined_or_unused_name(tmp_path):
    rng = Random(0)
    for number in range(150):
        workload = draw_requests(rng, draw_engine(rng, list(MODELS), SETTINGS))
        kind = rng.choice(["wrong slot", "leak", "foreign hit", "endless step"])
        script = script_for(example(kind, workload, on_stock=number % 2 == 0), "0.35.0")
        assert "vllm_workbook" not in script
        (tmp_path / f"{number}.py").write_text(script)
    done = subprocess.run(
        [sys.executable, "-m", "ruff", "check", "--isolated", "--select=F", tmp_path], capture_output=True
    )
    assert done.returncode == 0, done.stdout.decode()


def test_a_plain_finding_has_a_short_script():
    assert len(script_for(example(), "0.35.0").splitlines()) < 150
