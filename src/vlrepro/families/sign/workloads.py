"""Training on clips of the greatest length, for estimates of memory.

The data decides the skeleton and the glosses. These stand for MSKA's sets.
"""

from collections.abc import Callable

import torch

from vlrepro.engine.extending import customised
from vlrepro.engine.memory import Workload
from vlrepro.engine.optimizers import scale_rate
from vlrepro.engine.randomness import Randomness
from vlrepro.engine.task import Batch, Loss
from vlrepro.families.sign.language import build_model, new_language
from vlrepro.families.sign.network import Recognised, Recogniser, Sizes
from vlrepro.families.sign.poses import Poses
from vlrepro.families.sign.settings import Params
from vlrepro.families.sign.skeletons import COCO, MEDIAPIPE, find_skeleton, heads_of
from vlrepro.families.sign.task import distillation_loss, outputs_of
from vlrepro.families.sign.translator import Translator, smoothed_loss
from vlrepro.pretrained import weightless

AFFECTS_RESULTS = False
_LIMITS = {"keypoints.max_frames": 16}
_CLASSES, _TEXT_TOKENS = 2000, 64


def _recogniser(params: Params) -> tuple[Recogniser, Callable[[int], Batch]]:
    is_coco = params.data.skeleton in ("auto", COCO) and not params.keypoints.streams
    skeleton = find_skeleton(COCO, 133) if is_coco else find_skeleton(MEDIAPIPE, 553)
    poses = Poses(skeleton, params.keypoints, {})
    heads = heads_of(poses.streams, params.network.output_heads)
    network = Recogniser(params.network, Sizes(poses.channels, _CLASSES, poses.streams, heads))

    def batch(count: int) -> Batch:
        frames = torch.empty(count * params.keypoints.max_frames, skeleton.joints, poses.channels)
        return {"frames": frames, "pieces": torch.zeros(count, _TEXT_TOKENS, dtype=torch.long)}

    return customised(network, params.network.custom), batch


def _recognised(network: Recogniser, batch: Batch) -> Recognised:
    """As one long clip, which takes as much memory and far fewer calls."""
    found, count = network(batch["frames"], [len(batch["frames"])]), len(batch["pieces"])
    steps, more = divmod(found.lengths[0], count)
    return found._replace(lengths=[steps + more, *[steps] * (count - 1)])


class _Recognition:
    def loss(self, model: Recogniser, batch: Batch, rng: Randomness) -> Loss:
        found = _recognised(model, batch)
        return Loss(distillation_loss(found), len(found.lengths), outputs=outputs_of(found))


class _Translation:
    def loss(self, model: Translator, batch: Batch, rng: Randomness) -> Loss:
        logits, tokens = (
            model(_recognised(model.recogniser, batch), batch["pieces"]),
            batch["pieces"],
        )
        return Loss(smoothed_loss(logits, tokens, 0.1, 0), len(tokens), outputs={"logits": logits})


def train(params: Params, processes: int) -> Workload:
    model, batch = _recogniser(params)
    return Workload(model=model, task=_Recognition(), batch=batch, limits=_LIMITS)


def train_translator(params: Params, processes: int) -> Workload:
    (recogniser, batch), settings = _recogniser(params), params.translation
    name = settings.network.model
    config = (
        weightless.config_of(name)
        if name
        else new_language(settings.network, ["a"], []).model.config
    )
    text = build_model(
        config.to_dict()
        | {"vocab_size": settings.network.vocabulary, "pad_token_id": 0, "eos_token_id": 0}
    )
    model = Translator(recogniser, text, settings.network.mapper)
    scale_rate(recogniser, settings.recogniser_rate)
    return Workload(model=model, task=_Translation(), batch=batch, limits=_LIMITS)
