import functools

import pytest

from tests.support import workbook


@pytest.fixture(scope="session")
def full(tmp_path_factory):
    """Gives a defect's result folder, from one run at full depth."""

    @functools.cache
    def folder_of(defect):
        folder = tmp_path_factory.mktemp("full")
        workbook("run", defect, "-p", "depth", "full", cwd=folder)
        return folder / "out" / defect

    return folder_of
