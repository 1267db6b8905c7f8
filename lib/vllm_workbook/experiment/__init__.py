"""One experiment for scripts and scenarios alike: stock, a fix, and the runs that prove what the fix does."""
