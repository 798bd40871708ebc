"""Time to draw an image, in batches, with the weights that finished the race."""

import time
from dataclasses import asdict, replace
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
        **asdict(arena.score(images)),
    }


def _fewest_steps(valid: Arena, ours: Trained) -> SamplingSettings:
    """The cheapest setting that scores no lower than 20 steps do."""
    contender, model = ours

    def match(sampling: SamplingSettings) -> float:
        return valid.score(valid.draw(model, contender.design, sampling)).prompt_match

    reference = contender.solver(REFERENCE_STEPS)
    bar, cheaper = match(reference), map(contender.solver, (2, 3, 4, 6, 8, 12))
    return next((sampling for sampling in cheaper if match(sampling) >= bar), reference)


def compare(arena: Arena, valid: Arena, ours: Trained, peers: list[Trained]) -> dict[str, Any]:
    """`valid` chooses our steps, and `arena` gives the figures."""
    own = arena.params.sampling
    default = replace(own, steps=for_unet(own.steps, 0), guidance=for_unet(own.guidance, 0))
    return {
        "ours": {
            "fewest_steps": _measure(arena, ours, _fewest_steps(valid, ours)),
            "default": _measure(arena, ours, default),
            "reference": _measure(arena, ours, ours[0].solver(REFERENCE_STEPS)),
        },
        "peers": {p[0].name: _measure(arena, p, p[0].solver(REFERENCE_STEPS)) for p in peers},
    }
