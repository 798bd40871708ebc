import json
import mimetypes
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from vlrepro.cli.dispatch import TrustCode
from vlrepro.cli.models import Checkpoint, Model, opened, stored_model
from vlrepro.errors import UserError
from vlrepro.io.textfiles import read_json_lines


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
    rows = [(row, f"{file}, line {number}") for number, row in read_json_lines(file)]
    for result in opened(stored)._results_of_file(rows, file.parent, out):
        print(json.dumps(result), flush=True)
