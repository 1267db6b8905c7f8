"""What a notebook calls: `Case`, `Check` and `%%vllm`. They are thin faces on one experiment."""
