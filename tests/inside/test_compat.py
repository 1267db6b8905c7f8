"""What is said of a build outside the tested range."""

from vllm_workbook.builds.install import locked_releases
from vllm_workbook.builds.support import untested
from vllm_workbook.inside.compat import is_tested


def test_the_tested_range():
    assert all(is_tested(str(release)) for release in locked_releases())
    assert [is_tested(version) for version in ("0.11", "0.11.2", "0.12.0", "0.30.0+fork", "9.0")] == [
        True,
        True,
        False,
        True,
        False,
    ]
    assert "this is 0.27.1" in untested("0.27.1")[0]
