"""`vlrepro predict`: runs any family's model on the rows of a JSON Lines file."""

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

from vlrepro.cli.models import Checkpoint, Model, TrustCode, load_predictor, stored_model
from vlrepro.errors import UserError
from vlrepro.io.progress import Progress
from vlrepro.io.textfiles import read_json_lines
from vlrepro.pipeline.predicting import PlacedRows

_BATCH_ROWS, _BATCH_BYTES = 10_000, 2**24


class _Batches:
    """A file's rows in batches. They are kept on disk, since a pipe can be read only once."""

    def __init__(self, file: Path, spool: IO[bytes]) -> None:
        self._spool = spool
        self._sizes = [0]  # the number of rows in each batch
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
    out: Annotated[
        Path | None, Option(metavar="DIR", help="Where to write images and figures.")
    ] = None,
    trust_code: TrustCode = False,
) -> None:
    """Print one JSON line for each input line.

    Text-to-image takes "prompt", and optional "seed", "steps", "guidance", "sampler", "width",
    "height", "negative", "init_image", "strength" and "mask". The captioner takes "image" and
    "captions". The autoencoder takes "image". The reasoner takes "image", "question" and
    "answer_choices". A sign model takes "keypoints" or "video", and optional "signer".
    """
    # This may restart the command, so it comes before reading what may be a pipe.
    stored = stored_model(model, checkpoint, trust_code)
    if (mimetypes.guess_type(file)[0] or "").startswith(("image", "video")):
        raise UserError(
            f"{file} is no table of rows. Name it in one, such as "
            '{"image": "a.png"} or {"video": "a.mp4"}, and give that file.'
        )
    with tempfile.TemporaryFile() as spool, tempfile.TemporaryFile("w+", encoding="ascii") as lines:
        batches = _Batches(file, spool)
        results = load_predictor(stored).predict_batches(batches, file.parent, out)
        with Progress("Predicting", None) as progress:
            for done, result in enumerate(results, start=1):
                lines.write(json.dumps(result) + "\n")
                progress.update(done)
        # Print only now, so that a failed or killed run leaves no output that looks complete.
        lines.seek(0)
        shutil.copyfileobj(lines, sys.stdout)
        sys.stdout.flush()
