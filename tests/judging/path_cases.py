"""Scripts whose verdict rests on the path that their own code takes."""

from tests.judging.cases import BASE, Script, tests

# With the fix, this is empty.
MERGED = "merged = ['pet'] * (2 - distinct())\n"
TWO_NAMES = """
for name in ("pet", "toy"):
    if len({LoRARequest(name, 1, "/a"), LoRARequest(name, 2, "/b")}) != 2:
        print(f"FAIL {name}")
        break
else:
    print("PASS")
"""
POLL = """
import threading
ready = []
threading.Timer(0.1, lambda: ready.append(distinct())).start()
def eventually(check):
    deadline = time.monotonic() + 0.5
    while True:
        try:
            return check()
        except AssertionError:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.02)
def is_ready():
    assert ready == [%d]
eventually(is_ready)
"""
PRINTS_FAIL = "try:\n    assert %s\nexcept AssertionError:\n    print('FAIL')\n"
SUITE = """
import unittest
class Adapters(unittest.TestCase):
    def test_it(self):
        %s
unittest.main(argv=[""], exit=False)
"""

_ALL = [
    Script("polls until it passes", "not-reproduced", POLL % 1),
    Script("polls in vain", "fix-confirmed", POLL % 2, "good"),
    Script("prints FAIL", "swallowed", PRINTS_FAIL % "distinct() == 2"),
    Script("prints FAIL, and is cured", "fix-confirmed", PRINTS_FAIL % "distinct() == 2", "good"),
    Script("prints FAIL with the fix", "swallowed", BASE + PRINTS_FAIL % "distinct() == 3", "good", words="line 5"),
    Script(
        "only its last case passes",
        "swallowed",
        "for count in (2, 1):\n    try:\n        assert distinct() == count\n"
        "    except AssertionError:\n        print('FAIL')",
    ),
    Script(
        "suppresses its check",
        "swallowed",
        f"import contextlib\nwith contextlib.suppress(AssertionError):\n    {BASE}",
    ),
    tests(
        "test of an empty list",
        "less-was-tried",
        f"def test_it():\n    {MERGED}    for name in merged:\n        assert not name",
        "good",
    ),
    Script("all of nothing", "less-was-tried", MERGED + "assert all(name == 'toy' for name in merged)", "good"),
    Script(
        "flag over an empty list",
        "less-was-tried",
        MERGED + "good = True\nfor name in merged:\n    if name != 'toy':\n        good = False\nsys.exit(not good)",
        "good",
    ),
    Script("check under a condition", "less-was-tried", MERGED + "if merged:\n    assert merged[0] == 'toy'", "good"),
    Script(
        "lists its failures",
        "fix-confirmed",
        MERGED + "for name in merged:\n    print('merged', name)\nsys.exit(len(merged))",
        "good",
    ),
    Script(
        "succeeds early",
        "fix-confirmed",
        "def main():\n    if distinct() == 2:\n        return 0\n    if distinct() == 0:\n        return 125\n"
        "    return 1\nsys.exit(main())",
        "good",
    ),
    Script(
        "waits no longer with the fix",
        "fix-confirmed",
        "for step in range(3):\n    if distinct() == 2:\n        break\n    assert step < 2, 'stalled'",
        "good",
    ),
    Script(
        "returns before its check",
        "less-was-tried",
        "def main():\n    {2: 0}[distinct()]\n    if distinct() == 2:\n        return\n"
        "    assert distinct() == 3\nmain()",
        "good",
        words="passed over",
    ),
    Script(
        "vllm exits before a raise", "less-was-tried", "if distinct() != 2:\n    raise RuntimeError('merged')", "exit"
    ),
    Script("half a fix", "less-was-tried", TWO_NAMES, "half", {"symptom": "FAIL pet"}, "still prints"),
    Script("all of the fix", "fix-confirmed", TWO_NAMES, "good", {"symptom": "FAIL pet"}),
    Script(
        "half a fix, on one line",
        "less-was-tried",
        "for name in ('pet', 'toy'):\n    count = len({LoRARequest(name, 1, '/a'), LoRARequest(name, 2, '/b')})\n"
        "    print('PASS' if count == 2 else 'FAIL', name)",
        "half",
        {"symptom": "FAIL pet"},
    ),
    Script(
        "only its last round counts",
        "swallowed",
        "for count in (1, 2):\n    good = distinct() == count\nsys.exit(not good)",
        "good",
        words="only the last one counts",
    ),
    Script(
        "keeps its flag",
        "fix-confirmed",
        "good = True\nfor count in (2, 2):\n    good = good and distinct() == count\nsys.exit(not good)",
        "good",
    ),
    tests("forgets an assert", "swallowed", f"def test_a():\n    {BASE}def test_b():\n    distinct() == 3", "good"),
    Script("drops its status", "swallowed", "def main():\n    return 0 if distinct() == 2 else 1\nmain()"),
    Script(
        "drops a count", "not-reproduced", "def count():\n    return len([distinct() == 1])\ncount()\nassert count()"
    ),
    Script("assertTrue for assertEqual", "swallowed", SUITE % "self.assertTrue(distinct(), 2)"),
    Script("symptom in other letters", "left-out", "print('MERGED', distinct())", options={"symptom": "merged"}),
    Script("symptom with brackets", "left-out", "print('got', [distinct()])", options={"symptom": "got [1]"}),
    Script("asserts a list of findings", "swallowed", "found = [True, distinct() == 2]\nassert found"),
    Script("all of a dict", "swallowed", "found = {'pets': distinct() == 2}\nassert all(found)"),
    Script(
        "zip with a short list",
        "less-was-tried",
        MERGED + "for got, right in zip(['toy', *merged], ['toy', 'toy']):\n    assert got == right",
        "good",
    ),
    Script(
        "thread that never ends",
        "swallowed",
        "import threading\nwrong = []\n"
        "def work():\n    while distinct() == 2:\n        time.sleep(0.01)\n    wrong.append(1)\n"
        "thread = threading.Thread(target=work, daemon=True)\nthread.start()\nthread.join(0.2)\nassert not wrong",
        "good",
    ),
    Script(
        "child fails in another way",
        "swallowed",
        "child = 'import lora; assert lora.distinct() > 1, 111; assert lora.distinct() > 2, 222'\n"
        "assert '111' not in subprocess.run([sys.executable, '-c', child], stderr=-1, text=True).stderr",
        "good",
    ),
    Script(
        "expects an accident by name",
        "fix-confirmed",
        f"{BASE}try:\n    LoRARequest.__eq__(1, 1)\nexcept AttributeError:\n    pass",
        "good",
    ),
    Script(
        "only prints", "fix-confirmed", "print('found', distinct())", "good", {"symptom": "found 1"}, "read its output"
    ),
    Script("all of pairs", "swallowed", "found = [(distinct() == 2, 'pets')]\nsys.exit(0 if all(found) else 1)"),
    Script("all of lists", "left-out", "assert all([count == 2] for count in [distinct()])", words="always true"),
    Script(
        "prints the problems that it found",
        "fix-confirmed",
        "problems = []\nif distinct() != 2:\n    problems.append('merged')\n"
        "for each in problems:\n    print('BUG', each)",
        "good",
        {"symptom": "BUG merged"},
    ),
    Script(
        "prints nothing at all",
        "less-was-tried",
        MERGED + "for each in merged:\n    print(each)",
        "good",
        {"symptom": "pet"},
    ),
    tests(
        "fix skips a subtest",
        "less-was-tried",
        "import unittest\nclass Adapters(unittest.TestCase):\n    def test_it(self):\n        with self.subTest():\n"
        f"            distinct() == 2 and self.skipTest('refused')\n        {BASE}",
        "good",
    ),
    Script(
        "unittest over an empty list",
        "less-was-tried",
        MERGED + SUITE % "for name in merged: self.assertEqual(name, 'toy')",
        "good",
    ),
    Script(
        "fails in a block, and then returns early",
        "less-was-tried",
        "def main():\n    assert LoRARequest\n    for _ in [1]:\n        {2: 0}[distinct()]\n"
        "    if distinct() == 2:\n        return\n    assert distinct() == 3\nmain()",
        "good",
    ),
    Script(
        "has no preconditions",
        "fix-confirmed",
        f"{BASE}for held in []:\n    if not held:\n        sys.exit(125)",
        "good",
    ),
    Script("hard exit in finally", "reproduced", f"try:\n    {BASE}finally:\n    os._exit(0)"),
    Script("exit in finally", "reproduced", f"try:\n    {BASE}finally:\n    sys.exit(0)"),
    Script(
        "return in finally", "reproduced", f"def main():\n    try:\n        {BASE}    finally:\n        return\nmain()"
    ),
    Script("hard exit at its end", "fix-confirmed", f"{BASE}os._exit(0)", "good"),
    Script("unittest that goes on", "fix-confirmed", SUITE % "self.assertEqual(distinct(), 2)", "good"),
    Script("unittest that goes on, no fix", "reproduced", SUITE % "self.assertEqual(distinct(), 2)"),
    Script("unittest that skips", "left-out", SUITE % "distinct(); self.skipTest('later')"),
    Script(
        "skips without a package",
        "missing-module",
        "distinct()\ntry:\n    import absent\nexcept ImportError:\n    sys.exit(0)\nprint(distinct())",
    ),
    Script(
        "leaves a folder",
        "fix-confirmed",
        "os.makedirs(f'counts/{distinct()}')\nassert os.listdir('counts') == ['2']",
        "good",
    ),
    Script(
        "keeps its outputs",
        "fix-confirmed",
        "kept = __file__ + '.kept'\nos.path.exists(kept) or print(distinct(), file=open(kept, 'w'))\n"
        "assert int(open(kept).read()) == 2",
        "good",
    ),
    Script(
        "fix refuses", "fix-failed", BASE, "refusal", words="may not share a name. Give each its own. If that refusal"
    ),
    Script(
        "accepts a refusal",
        "fix-confirmed",
        f"try:\n    {BASE}except ValueError as refusal:\n    assert 'share a name' in str(refusal)",
        "refusal",
        words="The fix raises 'Two adapters",
    ),
    tests(
        "demands a refusal",
        "fix-confirmed",
        "def test_it():\n    with pytest.raises(ValueError):\n        distinct()",
        "refusal",
    ),
    tests(
        "typo under raises",
        "fix-failed",
        "def test_it():\n    with pytest.raises(Exception):\n        distinct()",
        "slip",
        words="lora_id",
    ),
    Script("fix hides its typo", "fix-failed", BASE, "hidden typo", words="NameError"),
    Script("control", "fix-confirmed", "assert distinct() == 2 or sys.argv[1:]", "good", {"control": ["off"]}),
    Script(
        "control that the fix breaks",
        "fix-failed",
        "assert distinct() == 3 - len(sys.argv)",
        "good",
        {"control": ["off"]},
    ),
    Script("control that fails", "control-failed", BASE, "good", {"control": ["off"]}),
    Script(
        "regression", "fix-failed", "assert distinct() == 1", "good", {"regression": True}, "Your patch breaks this"
    ),
    Script(
        "no regression",
        "not-reproduced",
        "assert distinct() == 1",
        "no cure",
        {"regression": True},
        "with your patch and",
    ),
    Script(
        "fails once with the patch",
        "no-reversal",
        "runs = open('runs', 'a'); runs.write('.'); distinct(); assert runs.tell() != 2",
        "no cure",
        {"regression": True},
    ),
    Script("gpu in a comment", "reproduced", "assert distinct() == 2  # unless torch.cuda.is_available()"),
    Script("kills its supervisor", "aborted", "distinct(); os.kill(os.getppid(), 9)"),
    Script("misuses the workbook", "workbook", "from vllm_workbook.inside import drive\ndistinct(); drive(None, [{}])"),
    Script("pries", "confined", "distinct(); open(f'{os.getcwd()}/../../../stray', 'w')", options={"trust": False}),
]
CASES = {case.name: case for case in _ALL}
