"""What the running call tracks. It is apart from `tracked`, which loads Dask."""

from __future__ import annotations

from contextvars import ContextVar
from typing import Any

# The first array to be tracked adds a table of them, by id, to the list. Most calls have none.
of_this_call: ContextVar[list[Any] | None] = ContextVar("tracked", default=None)
