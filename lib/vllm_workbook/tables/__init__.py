"""Tables of what arms found. They bear with arms that failed or were skipped."""

from .catalogue import catalogue
from .pool import pool_refusal, pool_requests, pool_sizes

__all__ = ["catalogue", "pool_refusal", "pool_requests", "pool_sizes"]
