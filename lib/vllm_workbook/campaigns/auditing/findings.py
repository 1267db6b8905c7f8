"""audit.json. Users store it, so only add fields."""

from typing import Literal

from pydantic import BaseModel, computed_field

from ...inside.words import counted


class DefectFinding(BaseModel):
    defect: str
    title: str
    verdict: str  # as in a matrix
    reason: str = ""
    before: str | None = None
    before_is_from_the_map: bool = False
    page: str = ""
    before_page: str = ""
    fix: str = ""  # a copy of the catalogued patch, beside the page
    fix_applies: bool = False
    caveats: list[str] = []

    @computed_field  # type: ignore[prop-decorator]
    @property
    def lost(self) -> bool:
        return (self.before, self.verdict) == ("not-reproduced", "reproduced")

    @property
    def gained(self) -> bool:
        return (self.before, self.verdict) == ("reproduced", "not-reproduced")

    @property
    def fails(self) -> bool:
        return self.verdict == "reproduced" if self.before is None else self.lost

    @property
    def could_hide_a_failure(self) -> bool:
        is_open = self.verdict == "inconclusive" and self.before not in ("reproduced", "lacks-feature")
        return is_open or (self.before, self.verdict) == ("inconclusive", "reproduced")


class PatchFinding(BaseModel):
    name: str
    state: Literal["applies", "upstream", "conflicts", "not-python"]
    detail: str = ""
    cures: list[str] = []  # catalogued defects that the build does not have, and that this was shown to cure
    needed_for: list[str] = []  # those that the build still has
    proofs: dict[str, str] = {}  # the page of the run that showed each cure

    @computed_field  # type: ignore[prop-decorator]
    @property
    def can_go(self) -> bool:
        return self.state == "upstream" or (bool(self.cures) and not self.needed_for)

    @property
    def advice(self) -> str:
        if self.needed_for:
            port = ", and port it" if self.state == "conflicts" else ""
            return f"Keep it{port}: it cures {' and '.join(self.needed_for)}, which this build still has."
        if self.cures:
            return f"It can go: it cures {' and '.join(self.cures)}, which this build does not have."
        return {
            "upstream": "It can go: the build has its change already.",
            "applies": "Keep it: it still applies.",
            "conflicts": "Port it, or find out whether you still need it: it conflicts.",
            "not-python": "Check it yourself: it was not tried.",
        }[self.state]


class Audit(BaseModel):
    build: str
    before: str | None = None
    defects: list[DefectFinding] = []
    patches: list[PatchFinding] = []
    caveats: list[str] = []

    @property
    def status(self) -> int:
        if any(each.fails for each in self.defects):
            return 1
        return 125 if any(each.could_hide_a_failure for each in self.defects) else 0

    @property
    def headline(self) -> str:
        present = sum(each.verdict == "reproduced" for each in self.defects)
        has = f"has {present} of the {counted(len(self.defects), 'known defect')} tried"
        unsure = sum(each.could_hide_a_failure for each in self.defects)
        doubt = f" {unsure} could not be judged." if unsure else ""
        if self.before is None:
            return f"This build {has}.{doubt}"
        lost = [each.defect for each in self.defects if each.lost]
        since = (
            f"lost the fix for {', '.join(lost)}" if lost else "was not seen to lose a fix" if unsure else "lost no fix"
        )
        gained = ", ".join(each.defect for each in self.defects if each.gained)
        return f"This build {since}{f', and gained the fix for {gained}' if gained else ''}. It {has}.{doubt}"
