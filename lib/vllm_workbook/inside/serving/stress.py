"""Seeded, bounded load on a `Server` while its adapters are reloaded, with every answer checked."""

import itertools
import math
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from ..events import record
from .clients import ask
from .server import Server


@dataclass
class Tenure:
    """A span in which a name may have meant these weights. Spans overlap while a reload is under way."""

    word: str | None  # None: the name was unloaded
    start: float
    end: float = math.inf
    in_place: bool = False


def classify(
    status: int | None, tokens: list[str], wanted: int, tenures: list[Tenure], span: tuple[float, float]
) -> str:
    """What kind of response a request that lasted for `span` got from a name with this history."""
    during = [tenure for tenure in tenures if tenure.start <= span[1] and span[0] <= tenure.end]
    words = {tenure.word for tenure in during}
    if status == 404:
        return "404 while unloaded" if None in words else "404"
    if status != 200:
        return str(status or "no connection")
    # Loading in place swaps the weights under running requests; otherwise a request keeps the ones it began with.
    may_change = any(tenure.in_place for tenure in during[1:])
    if len(tokens) == wanted and set(tokens) <= words and (may_change or len(set(tokens)) == 1):
        return "200"
    return "200, wrong answer"


class _Stress:
    def __init__(self, server: Server, versions: dict[str, list[tuple[str, str]]], figures: dict[str, Any]) -> None:
        self.server, self.versions, self.figures = server, versions, figures
        self.names = list(versions)
        self.weights = list(itertools.accumulate(rank ** -figures["zipf"] for rank in range(1, len(versions) + 1)))
        self.history = {name: [Tenure(pair[0][0], -math.inf)] for name, pair in versions.items()}
        self.responses: list[tuple[str, float, float, str]] = []
        self.reloads: list[tuple[str, float]] = []
        self.over = threading.Event()
        self.started = time.monotonic()

    def now(self) -> float:
        return time.monotonic() - self.started

    def draw(self, rng: random.Random) -> str:
        return rng.choices(self.names, cum_weights=self.weights)[0]

    def client(self, number: int) -> None:
        import openai

        rng, wanted = random.Random(f"{self.figures['seed']}/client/{number}"), self.figures["tokens"]
        while not self.over.is_set() and self.now() < self.figures["seconds"]:
            name, start, tokens = self.draw(rng), self.now(), []
            status: int | None
            try:
                tokens, status = ask(self.server, name, wanted), 200
            except openai.APIError as error:
                status = getattr(error, "status_code", None)
            end = self.now()
            kind = classify(status, tokens, wanted, self.history[name], (start, end))
            self.responses.append((name, start, end, kind))
            record("responses", [round(end, 2), kind])
            if kind == "200, wrong answer":
                print(f"Wrong answer from {name}, {start:.2f} to {end:.2f} s: {tokens}; {self.history[name][-3:]}")
            if status != 200:
                self.over.wait(0.1)  # a refusal is instant, and would otherwise become the whole load

    def reloader(self, mode: str) -> None:
        rng = random.Random(f"{self.figures['seed']}/reloads")
        for count in itertools.count(1):
            due = count / self.figures["reloads_per_second"]
            if max(due, self.now()) >= self.figures["seconds"] or self.over.wait(max(0, due - self.now())):
                return
            name, in_place = self.draw(rng), mode == "alternate" and count % 2 == 0
            self.reloads.append((name, self.now()))
            record("reloads", round(self.now(), 2))
            history = self.history[name]
            word, path = next(version for version in self.versions[name] if version[0] != history[-1].word)
            if not in_place:
                history.append(Tenure(None, self.now()))
                self.server.unload(name)
                history[-2].end = self.now()
            history.append(Tenure(word, self.now(), in_place=in_place))
            self.server.load(name, path, in_place)
            history[-2].end = self.now()

    def watch(self) -> None:
        while self.now() < self.figures["seconds"]:
            if self.server.health() != 200:
                record("death", round(self.now(), 2))
                time.sleep(1)  # long enough to see what clients get from a dead server
                return
            time.sleep(0.2)


def reload_under_load(
    server: Server, adapters: dict[str, str], mode: str, figures: dict[str, Any]
) -> tuple[dict[str, int], int]:
    """Put load on a server while each name switches between two adapters, and check every answer.

    Args:
        server: From `serve`.
        adapters: Each adapter's path, by the word that it says.
        mode: "unload" unloads and then loads. "alternate" makes every other reload in place.
        figures: `seconds`, `clients`, `zipf`, `tokens`, `reloads_per_second` and `seed`.

    Returns:
        The count of each kind of response, and the number of reloads that met a request in flight.
    """
    pairs = list(adapters.items())
    versions = {f"pet-{number}": pairs[2 * number : 2 * number + 2] for number in range(len(pairs) // 2)}
    for name, [(_, path), _] in versions.items():
        server.load(name, path)
    stress = _Stress(server, versions, figures)
    with ThreadPoolExecutor(figures["clients"] + 1) as pool:
        tasks = [pool.submit(stress.client, number) for number in range(figures["clients"])]
        tasks.append(pool.submit(stress.reloader, mode))
        try:
            stress.watch()
        finally:
            stress.over.set()
    for task in tasks:
        task.result()
    kinds = [kind for *_, kind in stress.responses]
    overlaps = sum(
        any(name == reloaded and start < when < end and kind == "200" for name, start, end, kind in stress.responses)
        for reloaded, when in stress.reloads
    )
    return {kind: kinds.count(kind) for kind in set(kinds)}, overlaps
