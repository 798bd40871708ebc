"""The page on which a visitor's clip moves beside its glosses."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import gradio as gr
import numpy as np

from vlrepro.demo.model import EXAMPLES, DemoModel
from vlrepro.demo.widgets import examples, on
from vlrepro.errors import UserError
from vlrepro.families.sign.grammar import sentences
from vlrepro.families.sign.poses import Poses
from vlrepro.families.sign.rows import clips_of
from vlrepro.families.sign.signer import Person, film
from vlrepro.families.sign.skeletons import MEDIAPIPE
from vlrepro.pipeline.predicting import Row

_MOST_FRAMES, _NEW = 3000, "someone new"


def _generated(poses: Poses) -> Iterator[Row]:
    """The generated signer's if it has these joints, or else points that sway and mean nothing."""
    rng, joints = np.random.default_rng(0), poses.skeleton.joints
    for gloss, _ in islice(sentences(), 0, 100 * EXAMPLES, 100):
        if (clip := film(gloss, Person.drawn(rng), rng)).shape[1] != joints or poses.has_depth:
            anywhere = rng.random((joints, 2 + poses.has_depth)), 0.1
            mean, deviation = map(np.array, poses.habits.get("", anywhere))
            clip = mean + deviation * np.sin(
                np.arange(50)[:, None, None] / 4 + 7 * rng.random(mean.shape)
            )
        yield {"keypoints": clip}


def build(exhibit: DemoModel) -> None:
    def read(upload: str | None, signer: str) -> list[Any]:
        if not upload:
            raise UserError("Upload a clip first, or click an example.")
        design, path = exhibit.model._design, Path(upload)
        row = {"keypoints": path, "signer": None if signer == _NEW else signer}
        try:
            ((clip, _),) = clips_of(
                [(row, "clip")], design.form, design.poses, Path(), _MOST_FRAMES
            )
        except UserError as error:
            raise UserError(str(error).replace(str(path.resolve()), path.name)) from None
        (result,) = exhibit.model.predict(
            [row | {"keypoints": design.form.with_gaps(clip)}], exhibit.new_folder()
        )
        shares = dict(zip(result.get("glosses", []), result.get("probabilities", []), strict=True))
        text = gr.update(value=result.get("text"), visible="text" in result)
        return [
            result["figure"],
            result["gloss"],
            text,
            gr.update(value=shares or None, visible=bool(shares)),
        ]

    poses = exhibit.model._design.poses
    signers = [name for name in poses.habits if name]
    top = gr.Column()
    with gr.Row():
        with gr.Column():
            about = f"{poses.skeleton.joints} keypoints, as .npy or .npz"
            about = f"A video, or {about}" if poses.skeleton.name == MEDIAPIPE else about
            clip = gr.File(label=about, height=160)
            signer = gr.Dropdown([_NEW, *signers], label="Signer", visible=bool(signers))
            texts = [
                gr.Textbox(label="Glosses", interactive=False),
                gr.Textbox(label="Translation", interactive=False, visible=False),
                gr.Label(label="The likeliest signs", show_heading=False, visible=False),
            ]
        with gr.Column():
            moving = gr.Image(label="The clip", interactive=False, buttons=["download"], height=400)
    rows = (held_out := exhibit.held_out()) or list(_generated(poses))
    files = [exhibit.example_file(f"clip-{n + 1}.npy") for n in range(len(rows))]
    for file, row in zip(files, rows, strict=True):
        np.save(file, row["keypoints"])
    label = "Try a held-out clip" if held_out else "Try a generated clip"
    clicked = examples(top, label, [[str(file)] for file in files], [clip])
    on([clip.upload, signer.change, clicked], read, [clip, signer], [moving, *texts])
