"""Time to sample an image, in batches, with the weights that finished the race."""

import time
from dataclasses import asdict
from statistics import median
from typing import Any

from torch import nn

from arena import Arena, Contender
from vlrepro.families.text_to_image.settings import SamplingSettings

REFERENCE_STEPS = 20
Trained = tuple[Contender, nn.Module]


def _measure(arena: Arena, trained: Trained, sampling: SamplingSettings) -> dict[str, Any]:
    """Short runs are repeated until they fill five seconds."""
    (contender, model), times = trained, []
    while sum(times) < 5:
        started = time.perf_counter()
        images = arena.sample(model, contender.design, sampling)
        times.append(time.perf_counter() - started)
    return {
        "steps": sampling.steps,
        "guidance": sampling.guidance,
        "ms_per_image": 1000 * median(times) / len(images),
        **asdict(arena.score(images)),
    }


def fewest_steps(by_steps: dict[int, dict[str, Any]]) -> int:
    """The fewest that match no less than the reference. Test prompts can only ask for more."""
    bar, scores = by_steps[REFERENCE_STEPS], ("valid_match", "prompt_match")
    return min(n for n, row in by_steps.items() if all(row[key] >= bar[key] for key in scores))


def compare(arena: Arena, valid: Arena, ours: Trained, peers: list[Trained]) -> dict[str, Any]:
    (contender, model), by_steps = ours, {}
    for steps in (2, 3, 4, 6, 8, REFERENCE_STEPS):
        solver = contender.solver(steps)
        on_valid = valid.score(valid.sample(model, contender.design, solver)).prompt_match
        by_steps[steps] = _measure(arena, ours, solver) | {"valid_match": on_valid}
    return {
        "ours": by_steps,
        "fewest_steps": fewest_steps(by_steps),
        "peers": {p[0].name: _measure(arena, p, p[0].solver(REFERENCE_STEPS)) for p in peers},
    }
