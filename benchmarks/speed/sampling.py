"""Time to draw an image, in batches, with the weights that finished the race."""

import time
from dataclasses import replace
from statistics import median
from typing import Any

from torch import nn

from arena import Arena, Contender
from vlrepro.text_to_image.settings import SamplingSettings, for_unet

REFERENCE_STEPS = 20
Trained = tuple[Contender, nn.Module]


def _measure(arena: Arena, trained: Trained, sampling: SamplingSettings) -> dict[str, Any]:
    """Short draws are repeated until they fill five seconds."""
    (contender, model), times = trained, []
    while sum(times) < 5:
        started = time.perf_counter()
        images = arena.draw(model, contender.design, sampling)
        times.append(time.perf_counter() - started)
    return {
        "steps": sampling.steps,
        "guidance": sampling.guidance,
        "ms_per_image": 1000 * median(times) / len(images),
        "prompt_match": arena.score(images).prompt_match,
    }


def _fewest_steps(arenas: list[Arena], ours: Trained) -> SamplingSettings:
    """The cheapest setting that scores no lower than 20 steps do, in every arena."""
    contender, model = ours

    def match(arena: Arena, sampling: SamplingSettings) -> float:
        return arena.score(arena.draw(model, contender.design, sampling)).prompt_match

    reference = contender.solver(REFERENCE_STEPS)
    bars = [(arena, match(arena, reference)) for arena in arenas]
    for steps in (2, 3, 4, 6, 8, 12):
        for guidance in sorted({1.0, contender.guidance}):
            sampling = replace(contender.solver(steps), guidance=guidance)
            if all(match(arena, sampling) >= bar for arena, bar in bars):
                return sampling
    return reference


def compare(arena: Arena, valid: Arena, ours: Trained, peers: list[Trained]) -> dict[str, Any]:
    """Validation prompts choose our steps. The test prompts can only ask for more."""
    own = arena.params.sampling
    default = replace(own, steps=for_unet(own.steps, 0), guidance=for_unet(own.guidance, 0))
    return {
        "ours": {
            "fewest_steps": _measure(arena, ours, _fewest_steps([valid, arena], ours)),
            "default": _measure(arena, ours, default),
            "reference": _measure(arena, ours, ours[0].solver(REFERENCE_STEPS)),
        },
        "peers": {p[0].name: _measure(arena, p, p[0].solver(REFERENCE_STEPS)) for p in peers},
    }
