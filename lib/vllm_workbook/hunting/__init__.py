"""`hunt`: search each target, group what fails by cause, and let the real vLLM confirm it."""
