"""scenario.json: the stock arm that showed the symptom, as the plain data that repro.py is made from."""

from typing import Any

from pydantic import BaseModel

FILE = "scenario.json"


class Recipe(BaseModel):
    """How to get a model folder again: call a builder in `inside.models`, or download `hub_id`."""

    module: str = ""
    builder: str = ""
    arguments: list[Any] = []
    hub_id: str = ""
    revision: str = ""


class Scenario(BaseModel):
    label: str
    source: str
    function: str
    arguments: list[Any]
    engines: list[int]  # which arguments are engine arguments
    env: dict[str, str]
    expected: str  # a Python expression
    follows_gpu_defaults: bool = False  # the oldest results ran with async scheduling off
    models: dict[str, Recipe]  # by the folder that the arguments name, in the order of making
