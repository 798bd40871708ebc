import json
import mimetypes
import pickle
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Annotated

from typer import Argument, Option

from vlrepro.cli.dispatch import TrustCode
from vlrepro.cli.models import Checkpoint, Model, opened, stored_model
from vlrepro.errors import UserError
from vlrepro.io.progress import Progress
from vlrepro.io.textfiles import read_json_lines
from vlrepro.pipeline.predicting import PlacedRows

_BATCH_ROWS, _BATCH_BYTES = 10_000, 2**24


class _Batches:
    """A file's rows, which are read once and then wait on disk, to be taken a batch at a time."""

    def __init__(self, file: Path, spool: IO[bytes]) -> None:
        self._spool, self._sizes = spool, [0]
        start = 0
        for number, row in read_json_lines(file):
            if self._sizes[-1] == _BATCH_ROWS or spool.tell() - start > _BATCH_BYTES:
                self._sizes.append(0)
                start = spool.tell()
            pickle.dump((row, f"{file}, line {number}"), spool)
            self._sizes[-1] += 1

    def __iter__(self) -> Iterator[PlacedRows]:
        self._spool.seek(0)
        for size in self._sizes:
            yield [pickle.load(self._spool) for _ in range(size)]


def predict(
    file: Annotated[Path, Argument(metavar="INPUT.jsonl", help="One JSON object a line.")],
    model: Model = Path("models"),
    checkpoint: Checkpoint = None,
    out: Annotated[Path | None, Option(metavar="DIR", help="For images and figures.")] = None,
    trust_code: TrustCode = False,
) -> None:
    """Print one JSON line for each input line.

    Text-to-image takes "prompt", and optional "seed", "steps", "guidance", "sampler", "negative",
    "init_image", "strength" and "mask". The captioner takes "image" and "captions". The
    autoencoder takes "image". The reasoner takes "image", "question" and "answer_choices". A sign
    model takes "keypoints" or "video", and optional "signer".
    """
    # First, since a pipe can be read only once.
    stored = stored_model(model, checkpoint, trust_code)
    if (mimetypes.guess_type(file)[0] or "").startswith(("image", "video")):
        raise UserError(
            f"{file} is no table of rows. Name it in one, such as "
            '{"image": "a.png"} or {"video": "a.mp4"}, and give that file.'
        )
    with tempfile.TemporaryFile() as spool, tempfile.TemporaryFile("w+", encoding="ascii") as lines:
        batches = _Batches(file, spool)
        results = opened(stored).predict_batches(batches, file.parent, out)
        with Progress("Predicting", None) as progress:
            for done, result in enumerate(results, start=1):
                lines.write(json.dumps(result) + "\n")
                progress.update(done)
        # Only now, so that a run which fails or is killed prints no part that looks like the whole.
        lines.seek(0)
        shutil.copyfileobj(lines, sys.stdout)
        sys.stdout.flush()
