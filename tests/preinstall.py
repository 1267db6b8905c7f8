"""A pytest plugin for nbval runs. It installs the builds first, so that no cell prints an install's progress."""

import pytest

from vllm_workbook.builds.sources import find, obtain
from vllm_workbook.catalogue.parameters import declared
from vllm_workbook.system.locations import NOTEBOOKS


def pytest_collection_finish(session):
    for notebook in sorted({item.path for item in session.items if item.path.suffix == ".ipynb"}):
        if "vllm" in (parameters := declared(NOTEBOOKS / notebook.name)):  # an appendix runs its namesake
            obtain(find(parameters["vllm"][1]))


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    if config.option.markexpr == "full":  # that target names every notebook
        for item in items:
            if item.path.suffix == ".ipynb":
                item.add_marker("full")
    # nbval compares nothing in a cell that was never executed.
    for item in items:
        if item.path.suffix == ".ipynb" and item.cell.source.strip() and item.cell.execution_count is None:
            raise pytest.UsageError(f"{item.nodeid} has no stored output. Run `make notebooks`.")
