"""The scheduler and the cache managers."""

from .target import Scheduler

TARGET = Scheduler()
