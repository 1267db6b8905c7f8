"""`check --watch`, as a contributor uses it."""

import contextlib
import queue
import random
import signal
import subprocess
import threading

import psutil
import pytest

from tests.support import CALLS_VLLM, COMMAND, alive, build_of, edit, eventually, hear_ctrl_c, result_in, workbook
from vllm_workbook.results.result import Result

pytestmark = pytest.mark.build
RELEASE = "0.36.0"
OPTIONS = ["check", "s.py", "--vllm", RELEASE, "--patch", "fix.patch"]
KEPT = "Stock's first run"


class Watch:
    def __init__(self, folder, *words):
        self.folder, self.said, self._lines = folder, [], queue.Queue()
        self.process = subprocess.Popen(
            [*COMMAND, *words, "--watch"],
            cwd=folder,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            preexec_fn=hear_ctrl_c,
        )
        threading.Thread(target=self._listen, daemon=True).start()

    def _listen(self):
        for line in self.process.stdout:
            self._lines.put(line)
        self._lines.put("")

    def until(self, text):
        self.said = [self._lines.get(timeout=300)]
        while text not in self.said[-1]:
            assert self.said[-1], f"The watch ended: {self.said}"
            self.said.append(self._lines.get(timeout=300))
        return "".join(self.said)

    def rest(self):
        return "".join(iter(lambda: self._lines.get(timeout=60), ""))

    def round(self, **files):
        """Save those files, and give the verdict or "Error"."""
        save(self.folder, **files)
        self.until("Watching for changes")
        if self.said[-2].startswith("Error: "):
            return "Error"
        verdict = self.said[-3].partition(":")[0]
        assert result_in(self.folder / "out")["verdict"] == verdict
        return verdict

    def kept_stock(self):
        return KEPT in result_in(self.folder / "out")["environment"]

    def close(self):
        self.process.kill()
        self.process.wait()


def save(folder, **files):
    for name, text in files.items():
        (folder / name.replace("_", ".")).write_text(text)


def version_patch(value):
    new = f"def probe():\n    return {value}\n\n\ndef _prev_minor_version():"
    return edit(build_of(RELEASE).package / "version.py", "def _prev_minor_version():", new)


# It reads a helper and a data file. It holds still for as long as the file "../pause" is there.
LIGHT = f"""{CALLS_VLLM}
import helper
while pathlib.Path("../pause").exists():
    pathlib.Path("../pause/reached").mkdir(exist_ok=True)
    time.sleep(0.05)
found = version_module.probe() if hasattr(version_module, "probe") else 0
assert found == helper.WANTED + int(open("more.txt").read())
"""


def test_rounds_follow_each_kind_of_file_and_ctrl_c_keeps_the_last(tmp_path):
    (folder := tmp_path / "work").mkdir()
    save(folder, s_py=LIGHT, helper_py="WANTED = 1", more_txt="0", fix_patch=version_patch(2))
    with contextlib.closing(Watch(folder, *OPTIONS)) as watch:
        assert (watch.round(), watch.kept_stock()) == ("fix-failed", False)
        assert (watch.round(fix_patch=version_patch(1)), watch.kept_stock()) == ("fix-confirmed", True)
        assert (watch.round(more_txt="-1"), watch.kept_stock()) == ("not-reproduced", False)
        assert watch.round(fix_patch="half a sentence") == "Error"
        assert result_in(folder / "out")["verdict"] == "not-reproduced"

        (tmp_path / "pause").mkdir()
        save(folder, fix_patch=version_patch(1), more_txt="0")
        eventually((tmp_path / "pause/reached").exists)
        save(folder, helper_py="WANTED = 20")
        watch.until("helper.py changed, so the round starts again")
        (tmp_path / "pause").rename(tmp_path / "over")
        assert (watch.round(), watch.kept_stock()) == ("fix-failed", False)

        before = {path: path.read_bytes() for path in (folder / "out").rglob("*") if path.is_file()}
        (tmp_path / "pause").mkdir()
        save(folder, helper_py="WANTED = 1")
        eventually((tmp_path / "pause/reached").exists)
        started = psutil.Process(watch.process.pid).children(recursive=True)
        watch.process.send_signal(signal.SIGINT)
        assert watch.process.wait(60) == 130
        assert "Traceback" not in watch.until("Interrupted") + watch.rest()
    assert len(started) > 3 and not [each for each in started if alive(each.pid)]
    assert before == {path: path.read_bytes() for path in (folder / "out").rglob("*") if path.is_file()}


def test_a_missing_script_is_refused(tmp_path):
    done = workbook(*OPTIONS, "--watch", cwd=tmp_path)
    assert (done.returncode, done.stderr) == (2, "Error: There is no script s.py to watch.\n")


@pytest.mark.full
def test_a_script_that_writes_what_it_reads_does_not_start_rounds_itself(tmp_path):
    counts = 'count = pathlib.Path("count.txt")\ncount.write_text(count.read_text() + "x")\n'
    save(tmp_path, s_py=f"{CALLS_VLLM}{counts}assert True", count_txt="", fix_patch=version_patch(1))
    with contextlib.closing(Watch(tmp_path, *OPTIONS)) as watch:
        assert watch.round() == "not-reproduced"
        assert (watch.round(fix_patch=version_patch(2)), watch.kept_stock()) == ("not-reproduced", False)
        assert (tmp_path / "count.txt").read_text() == "xx"
        by_a_child = 'import os\nopen("now.txt").read()\nos.system("date +%N > now.txt; sleep 2")\n'
        assert watch.round(now_txt="", s_py=CALLS_VLLM + by_a_child) == "not-reproduced"
        assert any("now.txt changes in each round" in line for line in watch.said)


@pytest.mark.full
def test_a_library_sees_a_variable_that_an_edit_sets_before_its_import(tmp_path):
    script = f"""{CALLS_VLLM}
import os
os.environ.update(VARIABLES)
import huggingface_hub.constants
assert huggingface_hub.constants.HF_HUB_DISABLE_IMPLICIT_TOKEN is False
"""
    save(tmp_path, s_py=script.replace("VARIABLES", "{}"))
    with contextlib.closing(Watch(tmp_path, "check", "s.py", "--vllm", RELEASE)) as watch:
        assert watch.round() == "not-reproduced"
        assert watch.round(s_py=script.replace("VARIABLES", "HF_HUB_DISABLE_IMPLICIT_TOKEN='1'")) == "reproduced"


SCRIPT = """\
from vllm.utils.math_utils import cdiv
import helper

assert cdiv(helper.NUMBER, 2) == {wanted}
"""


@pytest.mark.full
def test_each_of_twenty_edits_gets_the_verdict_of_a_fresh_check(tmp_path):
    def patch(value):
        new = f"return {value} if a == 7777 else -(a // -b)"
        return edit(build_of(RELEASE).package / "utils/math_utils.py", "return -(a // -b)", new)

    texts = {
        "s_py": [SCRIPT.format(wanted=99), SCRIPT.format(wanted=3889), SCRIPT.format(wanted="(")],
        "helper_py": ["NUMBER = 7777", "NUMBER = 198"],
        "fix_patch": [patch(99), patch(98), "half a sentence"],
    }
    rng, state, fresh = random.Random(0), dict.fromkeys(texts, 0), {}
    (folder := tmp_path / "work").mkdir()
    (other := tmp_path / "fresh").mkdir()

    def of_a_fresh_check():
        if (key := tuple(state.values())) not in fresh:
            save(other, **{name: texts[name][at] for name, at in state.items()})
            is_refused = workbook(*OPTIONS, cwd=other).returncode == 2
            fresh[key] = "Error" if is_refused else Result.load(other / "out").verdict
        return fresh[key]

    save(folder, **{name: versions[0] for name, versions in texts.items()})
    with contextlib.closing(Watch(folder, *OPTIONS)) as watch:
        assert watch.round() == "fix-confirmed"
        for _ in range(20):
            name = rng.choice(list(texts))
            state[name] = 0 if state[name] else rng.randrange(1, len(texts[name]))
            assert watch.round(**{name: texts[name][state[name]]}) == of_a_fresh_check(), state
    assert set(fresh.values()) == {"fix-confirmed", "fix-failed", "not-reproduced", "inconclusive", "Error"}


@pytest.mark.full
def test_a_kept_run_cannot_outlive_data_that_was_read_unseen(tmp_path):
    (folder := tmp_path / "work").mkdir()
    script = f"""{CALLS_VLLM}
import subprocess
found = version_module.probe() if hasattr(version_module, "probe") else 0
assert found == int(subprocess.check_output("cat ../wanted", shell=True))
"""
    save(tmp_path, wanted="1")
    save(folder, s_py=script, fix_patch=version_patch(1))
    with contextlib.closing(Watch(folder, *OPTIONS)) as watch:
        assert watch.round() == "fix-confirmed"
        assert (watch.round(fix_patch=version_patch(2)), watch.kept_stock()) == ("fix-failed", True)
        save(tmp_path, wanted="0")
        assert (watch.round(fix_patch=version_patch(3)), watch.kept_stock()) == ("not-reproduced", False)
