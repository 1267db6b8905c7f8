"""Is a result's defect still there in the newest release?"""

from pathlib import Path

from ..builds.releases import find_release
from ..inside.compat import at_least
from ..results.result import Result
from ..results.stored import open_result
from ..spec.spec import Spec
from .execute import execute
from .verify import anchored

FOLDER = "newest"


def on_the_newest_release(folder: Path) -> Result | None:
    """Stock alone, in a folder inside the result's. None if the result is of that release, or of a later build."""
    result, newest = open_result(folder), str(find_release("latest"))
    if any(arm.vllm and at_least(arm.vllm, newest) for arm in result.arms):
        return None
    is_trusted = "Confinement" not in result.environment
    spec = anchored(result, folder.resolve(), Spec(trust=is_trusted), vllm=newest)
    changes = {"patches": (), "fix": bool(result.script), "upstream_tests": (), "regression": False}
    return execute(spec.but(**changes), folder.resolve() / FOLDER)
