"""Runs in a build. Tries the feature that its argument names."""

import os
import sys
import tempfile

import vllm.entrypoints.cli.serve
import vllm.v1.worker.cpu_worker  # noqa: F401

from vllm_workbook.inside.checkup.features import FEATURES, INSTRUMENTS

os.chdir(tempfile.mkdtemp())
(FEATURES | INSTRUMENTS)[sys.argv[1]]()
