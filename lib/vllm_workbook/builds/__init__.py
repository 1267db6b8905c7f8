"""The vLLMs that scenarios run in: releases, interpreters, and patches on top of them."""
