"""Cleans up after a dropped object, in a way that cannot swallow Ctrl-C."""

from operator import attrgetter
from typing import Any

CALL_WHEN_DROPPED: Any = property(attrgetter("when_dropped"))
"""A `__del__` that calls the instance's `when_dropped`, which should be implemented in C.

If Ctrl-C arrives in a `__del__` written in Python, the interrupt is printed and then ignored.
"""
