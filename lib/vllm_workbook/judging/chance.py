"""Whether a difference between two arms' counts could be luck."""

import math

SIGNIFICANT = 0.01
_MOST_RUNS = 10_000


def fisher(failures: int, stock_runs: int, fixed_runs: int) -> float:
    """The two-sided p of Fisher's exact test, when stock failed this often and the fix never did."""
    ways = [math.comb(stock_runs, n) * math.comb(fixed_runs, failures - n) for n in range(failures + 1)]
    return sum(each for each in ways if each <= ways[-1]) / sum(ways)


def runs_needed(failures: int, runs: int) -> int:
    """How many runs of each arm would be significant, if stock went on failing at this rate."""
    for count in range(runs + 1, _MOST_RUNS):
        if fisher(failures * count // runs, count, count) < SIGNIFICANT:
            return count
    return _MOST_RUNS
