"""How an arm's first process starts, is watched and ends."""
