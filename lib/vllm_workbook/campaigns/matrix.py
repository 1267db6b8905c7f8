"""Fills a grid whole, and writes matrix.csv, matrix.json and the page with the heat map."""

import csv
import io
import json

from ..catalogue.release_map import COLUMNS
from ..pool.pool import Pool
from ..report.cards import render
from ..results.redact import redactor
from ..system.ownership import write_ours
from ..system.progress import progress
from .grid import Grid


def run_matrix(grid: Grid, pool: Pool, command: str) -> None:
    progress.print(f"{len(grid.results)} of {len(grid.subjects) * len(grid.columns)} cells are done.")
    write_matrix(grid, command)
    for _ in grid.fill(grid.columns, pool, "matrix.html"):
        write_matrix(grid, command)
    grid.builds.settle()


def write_matrix(grid: Grid, command: str) -> None:
    """Cells that have not run yet are left out of the table, and blank on the page."""
    names, releases = [subject.name for subject in grid.subjects], list(map(str, grid.columns))
    clean, cells = redactor(grid.out), {}
    caveats = list(map(clean, grid.caveats))
    for (name, release), result in grid.results.items():
        page = f"{release}/{name}/report.html"
        link = page if result.defect and (grid.out / page).exists() else ""
        cells[name, str(release)] = {"verdict": grid.verdict(name, release), "why": clean(result.reason), "link": link}
    keys = [(name, release) for name in names for release in releases if (name, release) in cells]
    csv.writer(table := io.StringIO(), lineterminator="\n").writerows(
        [COLUMNS, *([*key, cells[key]["verdict"]] for key in keys)]
    )
    devices = sorted({arm.device.upper() for result in grid.results.values() for arm in result.arms})
    html = render(
        "matrix.html",
        names=names,
        titles={name: clean(result.title) for (name, _), result in grid.results.items() if result.defect != "check"},
        releases=releases,
        cells=cells,
        keys=keys,
        devices=devices,
        command=clean(command),
        caveats=caveats,
    )
    write_ours(grid.out, "matrix.csv", table.getvalue())
    rows = [dict(zip(COLUMNS, [*key, cells[key]["verdict"]], strict=True)) for key in keys]
    write_ours(grid.out, "matrix.json", json.dumps({"format": 1, "cells": rows, "caveats": caveats}, indent=1))
    write_ours(grid.out, "matrix.html", html)
