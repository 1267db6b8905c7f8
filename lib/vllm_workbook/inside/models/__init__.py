"""Builders of tiny models and adapters. They use the build's torch and transformers, and never vLLM."""
