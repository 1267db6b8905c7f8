"""Brings the warnings of many results together."""

from collections.abc import Iterable


def gathered(caveats_by_place: Iterable[tuple[str, list[str]]]) -> list[str]:
    """Each warning once. One that does not hold everywhere says where it does."""
    everywhere: dict[str, None] = {}
    places: dict[str, dict[str, None]] = {}
    for place, caveats in caveats_by_place:
        everywhere[place] = None
        for caveat in caveats:
            places.setdefault(caveat, {})[place] = None
    return [caveat if where == everywhere else f"{', '.join(where)}: {caveat}" for caveat, where in places.items()]
