import subprocess
import sys
from random import Random

import pytest

from tests.hunting.examples import PLAIN, example, turn_example
from vllm_workbook.inside.targets import targets
from vllm_workbook.inside.targets.connectors import drawing as with_a_tier
from vllm_workbook.inside.targets.front_end import features
from vllm_workbook.inside.targets.front_end.families import families
from vllm_workbook.inside.targets.scheduler import drawing
from vllm_workbook.inside.targets.scheduler.causes import SYMPTOMS
from vllm_workbook.inside.targets.scheduler.models import MODELS


def script_of(found, label="0.36.0"):
    return targets()[found.target].replay(found, label, "0.36.0").script


def drawn(rng):
    for number in range(150):
        way = rng.choice([drawing, with_a_tier])
        workload = way.draw_requests(rng, way.draw_engine(rng, list(MODELS), drawing.SETTINGS))
        control = next(targets()["scheduler"].controls(workload._replace(spare_blocks=rng.choice([0, 60]))))
        yield example(rng.choice([*SYMPTOMS, "KeyError in free"]), workload, control=control, on_stock=number % 3 > 0)
    for family in families().values():
        turn = features.draw(rng, family)
        yield turn_example(turn, control=next(targets()["front-end"].controls(turn), None))


def test_every_kind_of_case_gives_a_script_with_no_undefined_or_unused_name(tmp_path):
    for number, found in enumerate(drawn(Random(0))):
        script = script_of(found, '0.36.0 + """\\N.diff')
        assert "vllm_workbook" not in script
        assert found.target != "front-end" or len(script.splitlines()) < 70
        (tmp_path / f"{number}.py").write_text(script)
    done = subprocess.run(
        [sys.executable, "-m", "ruff", "check", "--isolated", "--select=F", tmp_path], capture_output=True
    )
    assert done.returncode == 0, done.stdout.decode()


@pytest.mark.parametrize(("kind", "lines"), [("stall", 42), ("KeyError in free", 42), ("wrong slot", 60)])
def test_a_plain_finding_has_a_short_script(kind, lines):
    assert len(script_of(example(kind, PLAIN)).splitlines()) < lines
