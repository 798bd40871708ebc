"""Many distinct photographs, cut from a few, behind a server on loopback."""

import random
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing import get_context
from pathlib import Path

from aiohttp import web
from PIL import Image

from vlrepro.data.sources.recognise import open_source
from vlrepro.families.registry import find_family
from vlrepro.io.parallel import ordered_map
from vlrepro.project.presets import changed_params

_SIZE = (500, 375)


def cut_photos(source: Path, folder: Path, count: int) -> list[str]:
    """Writes `0.jpg` and so on, unless they are there, and returns a caption for each."""
    data = changed_params(find_family("text-to-image"), None, [("data.source", str(source))]).data
    rows = [row for row in open_source(data).rows() if isinstance(row.image, Path) and row.captions]
    folder.mkdir(parents=True, exist_ok=True)

    def cut(number: int) -> str:
        chance = random.Random(number)
        row, path = chance.choice(rows), folder / f"{number}.jpg"
        if not path.exists():
            with Image.open(row.image) as photo:
                left, top, right, bottom = (chance.uniform(0, 0.1) * n for n in photo.size * 2)
                box = left, top, photo.width - right, photo.height - bottom
                photo.convert("RGB").resize(_SIZE, box=box).save(path, quality=90)
        return " ".join(row.captions[number % len(row.captions)].replace('"', "").split())

    return list(ordered_map(cut, range(count)))


def write_table(path: Path, captions: list[str], address: str) -> Path:
    rows = (f"{caption}\t{address}/{number}.jpg\n" for number, caption in enumerate(captions))
    path.write_text("caption\turl\n" + "".join(rows))
    return path


def _serve(folder: Path, listener: socket.socket) -> None:
    async def photo(request: web.BaseRequest) -> web.Response:
        content = (folder / f"{int(Path(request.path).stem)}.jpg").read_bytes()
        return web.Response(body=content, content_type="image/jpeg")

    app = web.Application()
    app.router.add_get("/{name}", photo)
    web.run_app(app, sock=listener, backlog=1024, print=None, access_log=None)


@contextmanager
def serving(folder: Path) -> Iterator[str]:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = get_context("spawn").Process(target=_serve, args=(folder, listener))
        server.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.terminate()
            server.join()
