"""Questions about one request's rows in a trace."""

from .inside.invariants import Row


def rows_for(rows: list[Row], request: str) -> list[Row]:
    return [row for row in rows if row["request"] == request]


def is_stuck(rows: list[Row]) -> bool:
    """Whether the request's last steps passed without it. One that is refused lasts a single step."""
    return len(rows) > 1 and not rows[-1]["scheduled"]
