"""A real `vllm serve`, its parser, and clients for it."""
