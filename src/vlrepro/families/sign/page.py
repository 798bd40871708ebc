"""The demo page of both variants, on which a visitor's clip moves beside its glosses."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import gradio as gr
import numpy as np

from vlrepro.demo.model import EXAMPLES, DemoModel
from vlrepro.demo.widgets import examples, on
from vlrepro.errors import UserError
from vlrepro.families.sign.clips import with_gaps
from vlrepro.families.sign.poses import Poses
from vlrepro.families.sign.rows import clips_of
from vlrepro.families.sign.signer import Person, film, sentences
from vlrepro.families.sign.skeletons import MEDIAPIPE
from vlrepro.pipeline.predicting import Row

_MAX_FRAMES = 3000
_NEW_SIGNER = "someone new"


def build(demo: DemoModel) -> None:
    config = demo.model.inner.config
    form, poses = config.form, config.poses

    def read(upload: str | None, signer: str) -> list[Any]:
        if not upload:
            raise UserError("Upload a clip first, or click an example.")
        path = Path(upload)
        row = {"keypoints": path, "signer": None if signer == _NEW_SIGNER else signer}
        try:
            ((clip, _),) = clips_of([(row, "clip")], form, poses, Path(), _MAX_FRAMES)
        except UserError as error:
            raise UserError(str(error).replace(str(path.resolve()), path.name)) from None
        rows = [row | {"keypoints": with_gaps(clip, form)}]
        (result,) = demo.model.predict(rows, demo.new_folder())
        ranked = dict(zip(result.get("glosses", []), result.get("probabilities", []), strict=True))
        return [
            result["figure"],
            result["gloss"],
            gr.update(value=result.get("text"), visible="text" in result),
            gr.update(value=ranked or None, visible=bool(ranked)),
        ]

    signers = [name for name in poses.habits if name]
    accepted = f"{poses.skeleton.joints} keypoints, as .npy or .npz"
    if poses.skeleton.name == MEDIAPIPE:
        accepted = f"A video, or {accepted}"
    top = gr.Column()
    with gr.Row():
        with gr.Column():
            clip = gr.File(label=accepted, height=160)
            signer = gr.Dropdown([_NEW_SIGNER, *signers], label="Signer", visible=bool(signers))
            texts = [
                gr.Textbox(label="Glosses", interactive=False),
                gr.Textbox(label="Translation", interactive=False, visible=False),
                gr.Label(label="The likeliest signs", show_heading=False, visible=False),
            ]
        with gr.Column():
            moving = gr.Image(label="The clip", interactive=False, buttons=["download"], height=400)

    held_out = demo.held_out()
    files = []
    for number, row in enumerate(held_out or _generated_rows(poses), start=1):
        file = demo.example_file(f"clip-{number}.npy")
        np.save(file, row["keypoints"])
        files.append([str(file)])
    label = "Try a held-out clip" if held_out else "Try a generated clip"
    clicked = examples(top, label, files, [clip])
    on([clip.upload, signer.change, clicked], read, [clip, signer], [moving, *texts])


def _generated_rows(poses: Poses) -> Iterator[Row]:
    """Yield clips of the generated signer if it has the model's joints, or else swaying points."""
    rng, joints = np.random.default_rng(0), poses.skeleton.joints
    for gloss, _ in islice(sentences(), 0, 100 * EXAMPLES, 100):
        clip = film(gloss, Person.sample(rng), rng)
        if clip.shape[1] != joints or poses.has_depth:
            anywhere = rng.random((joints, poses.axes)), 0.1
            mean, deviation = map(np.array, poses.habits.get("", anywhere))
            phases = np.arange(50)[:, None, None] / 4 + 7 * rng.random(mean.shape)
            clip = mean + deviation * np.sin(phases)
        yield {"keypoints": clip}
