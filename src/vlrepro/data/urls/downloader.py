"""Downloads many URLs at once into a store under `work/`, from which a killed run goes on."""

import asyncio
import resource
import sqlite3
import threading
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from vlrepro.data import images, metadata
from vlrepro.data.raw import database
from vlrepro.data.rows import Rejected
from vlrepro.data.settings import DataSettings, DownloadSettings
from vlrepro.errors import say
from vlrepro.io.files import FORMAT_VERSION, hash_file, hash_value
from vlrepro.io.parallel import worker_count

# An exclusive lock lets the write-ahead log work on network file systems too.
_SCHEMA = """
PRAGMA page_size = 16384;
PRAGMA locking_mode = EXCLUSIVE;
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
CREATE TABLE IF NOT EXISTS images (url TEXT PRIMARY KEY, image_id, sha256, content);
CREATE TABLE IF NOT EXISTS failures (url TEXT PRIMARY KEY, reason);
"""
_QUEUED_PER_CONNECTION = 16  # so that a busy host leaves the others something to do


class Downloader:
    """Downloads on an event loop in a thread of its own, and stores each URL's outcome."""

    def __init__(
        self, db: sqlite3.Connection, data: DataSettings, settings: DownloadSettings
    ) -> None:
        self._db, self._db_turn = db, threading.Lock()
        self._data, self._settings = data, settings
        self._room = threading.Semaphore(max(settings.connections * _QUEUED_PER_CONNECTION, 1024))
        self._decoders = ThreadPoolExecutor(2 * worker_count())  # they also wait for the store
        self._done: Future[None] = Future()
        self._done.set_result(None)
        self._has_said_so = False
        self._loop = asyncio.new_event_loop()
        # Looking up a dead host's name blocks a thread for seconds.
        self._loop.set_default_executor(ThreadPoolExecutor(settings.connections))
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()

    @cached_property
    def _fetcher(self) -> Any:
        """Make the fetcher in the loop's thread, at the first URL: most sources have none."""
        from vlrepro.data.urls.fetch import Fetcher

        return Fetcher(self._settings)

    def _execute(self, statement: str, *values: Any) -> Any:
        with self._db_turn:
            return self._db.execute(statement, values).fetchone()

    def start(self, url: str) -> Future[None]:
        """Start a download, unless its outcome is stored. This blocks while the queue is full."""
        known = "SELECT 1 FROM images WHERE url = ?1 UNION SELECT 1 FROM failures WHERE url = ?1"
        if self._execute(known, url):
            if not self._has_said_so:
                say("Resuming: what an earlier run downloaded is not fetched again.")
                self._has_said_so = True
            return self._done
        self._room.acquire()
        return asyncio.run_coroutine_threadsafe(self._download(url), self._loop)

    async def _download(self, url: str) -> None:
        def keep(body: bytes) -> None:
            image = images.accept(body, self._data)
            values = image.image_id, image.sha256, image.content
            self._execute("INSERT INTO images VALUES (?, ?, ?, ?)", url, *values)

        try:
            await self._fetcher.fetch(
                url, lambda body: self._loop.run_in_executor(self._decoders, keep, body)
            )
        except Rejected as reason:
            insert = "INSERT INTO failures VALUES (?, ?)"
            await asyncio.to_thread(self._execute, insert, url, str(reason))
        finally:
            self._room.release()

    def outcome(self, url: str) -> images.Accepted | Rejected:
        """Return the image of a URL whose download has ended, or the reason why it failed."""
        if found := self._execute(
            "SELECT image_id, sha256, content FROM images WHERE url = ?", url
        ):
            return images.Accepted(*found)
        return Rejected(*self._execute("SELECT reason FROM failures WHERE url = ?", url))

    async def _stop(self) -> None:
        tasks = asyncio.all_tasks() - {asyncio.current_task()}
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        if "_fetcher" in vars(self):
            await self._fetcher.close()

    def close(self) -> None:
        asyncio.run_coroutine_threadsafe(self._stop(), self._loop).result()
        self._decoders.shutdown(cancel_futures=True)
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()


def _allow_more_open_files() -> None:
    """Raise the limit on open files, which macOS sets to 256."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 10240 if hard == resource.RLIM_INFINITY else min(hard, 10240)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))


@contextmanager
def open_downloader(
    folder: Path, data: DataSettings, settings: DownloadSettings
) -> Iterator[Downloader]:
    """Open the store in `folder` that these settings share.

    A run that ends forgets its failures, so that the next tries them again. Images stay.
    """
    # All that decides what is stored for a URL that answers. Speed and patience do not.
    key = hash_value(
        [
            [data.min_side, data.shrink_to, data.background_rgb],
            [settings.max_megabytes, settings.allow_private_hosts],
            [FORMAT_VERSION, hash_file(Path(images.__file__)), hash_file(Path(metadata.__file__))],
        ]
    )
    _allow_more_open_files()
    with database(folder / f"{key[:16]}.sqlite", _SCHEMA) as db:
        with closing(Downloader(db, data, settings)) as downloader:
            yield downloader
        db.execute("DELETE FROM failures")
