"""Keeping the event loop responsive when there is more work than the CPU can do."""

import asyncio
from time import monotonic

_SLICE_SECONDS = 0.005


class Pacer:
    """Bounds the work done in one pass of the event loop.

    asyncio runs every task that is ready before it looks at its sockets again. With hundreds of
    busy streams one pass would take seconds, and a health check needs several passes.
    """

    def __init__(self) -> None:
        self._slice_end: float | None = None
        self._queue = asyncio.Lock()

    async def wait(self) -> None:
        """Call before a few milliseconds of work. It returns at once unless the loop is behind."""
        if self._queue.locked() or (self._slice_end and monotonic() > self._slice_end):
            async with self._queue:  # first come, first served, and one in a pass
                await asyncio.sleep(0)
        if self._slice_end is None:
            self._slice_end = monotonic() + _SLICE_SECONDS
            asyncio.get_running_loop().call_soon(self._end_slice)

    def _end_slice(self) -> None:
        self._slice_end = None
