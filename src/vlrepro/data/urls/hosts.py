"""Manners towards each host: few connections at once, and a pause when it asks for one."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from vlrepro.data.rows import Rejected

# A host that never relents would otherwise hold up a long list for days.
_MOST_PAUSE_S = 120.0
_MOST_SILENCES = 32


class Host:
    def __init__(self, connections: int) -> None:
        self._slots = asyncio.Semaphore(connections)
        self._paused_until = self._paused_for = 0.0
        self._silences = self._active = self.users = 0

    @property
    def is_forgettable(self) -> bool:
        return not (self.users or self._silences or self._paused_for)

    def pause(self, seconds: float) -> None:
        now = time.monotonic()
        start = max(self._paused_until, now)
        longer = min(now + seconds - start, _MOST_PAUSE_S - self._paused_for)
        if longer > 0:
            self._paused_until, self._paused_for = start + longer, self._paused_for + longer

    def served(self) -> None:
        self._paused_for = 0

    def answered(self) -> None:
        self._silences = 0

    def stayed_silent(self) -> None:
        self._silences += 1

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        self.users += 1
        try:
            async with self._slots:
                while (left := self._paused_until - time.monotonic()) > 0:
                    await asyncio.sleep(left)
                # One request at a time goes on trying a dead host, in case it comes back.
                if self._silences >= _MOST_SILENCES and self._active:
                    raise Rejected("no connection")
                self._active += 1
                try:
                    yield
                finally:
                    self._active -= 1
        finally:
            self.users -= 1
