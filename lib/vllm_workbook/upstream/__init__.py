"""vLLM's own tests, on stock and on a fix."""
