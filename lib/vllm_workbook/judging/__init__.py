"""From what was seen to a verdict. Pure: no files, no processes. docs/verdicts.md gives the rules."""
