"""The connectors that offload the KV cache to a second tier."""

from .target import Connectors

TARGET = Connectors()
