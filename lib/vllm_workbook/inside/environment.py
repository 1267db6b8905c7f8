"""What vLLM's bug form asks for."""

import os
import sys


def collect_env(folder_of_uv: str) -> str:
    """A build has no pip, so vLLM asks uv for its packages."""
    from vllm import collect_env

    os.environ.update(PATH=f"{folder_of_uv}{os.pathsep}{os.environ['PATH']}", UV_PYTHON=sys.executable)
    return str(collect_env.get_pretty_env_info())
