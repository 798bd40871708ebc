"""Animates held-out clips with the sign that the model names."""

from vlrepro.engine.device import claim_device
from vlrepro.engine.randomness import permutation
from vlrepro.errors import say
from vlrepro.families.sign.animation import animate
from vlrepro.families.sign.isolated.predictor import Predictor, scene_of
from vlrepro.families.sign.isolated.settings import Params
from vlrepro.families.sign.prepared import ClipSplit, reported_split
from vlrepro.io.layout import MODELS, PREPARED, SAMPLE_FIGURES


def generate(params: Params) -> None:
    claim_device()
    split = reported_split(PREPARED, params.evaluate.split) or ClipSplit(PREPARED, "train")
    model, scenes = Predictor(MODELS), []
    for number in permutation(len(split), "shown", params.seed)[: params.generate.count].tolist():
        clip, row = split.clips[number], split.rows[number]
        scenes.append(scene_of(clip, model._ranked(clip, row.signer)["gloss"], row.gloss))
    origin = f"{'generated ' * split.about['generated']}{split.name} clips".capitalize()
    note, path = f"{origin}, picked by seed {params.seed}.", SAMPLE_FIGURES / "samples.gif"
    animate(scenes, model._design.poses, note, params.generate.frames_per_second, path)
    say(f"Wrote {path}.")
