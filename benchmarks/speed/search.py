"""Chooses each network's recipe on validation captions, and records every trial in `search.json`.

Every network gets the same trials, of equal time. One setting varies at a time, and the trial
nearest to the finish line so far goes on.
"""

import argparse
import json
from collections.abc import Iterable
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from arena import OURS, SIZES, Arena, Recipe
from judge import Score
from project import fashion_project
from race import judged, race

TRIALS = Path(__file__).with_name("search.json")
_LONGER = 5  # times a trial, at most, for choosing the guidance


def chosen_recipes() -> dict[str, Recipe]:
    found = json.loads(TRIALS.read_bytes())
    return {network: Recipe(**found[network]["chosen"]) for network in SIZES}


def search(arena: Arena, network: str, seconds: float) -> dict[str, Any]:
    scores: dict[Recipe, Score] = {}

    def best_of(recipes: Iterable[Recipe]) -> Recipe:
        for recipe in recipes:
            result, _ = race(arena, arena.contender(recipe), seconds, seconds)
            scores[recipe] = result.points[-1].score
        return min(scores, key=lambda recipe: scores[recipe].shortfall)

    optimizer, rate = ("muon", 0.005) if network == OURS else ("adamw", 0.002)
    best = best_of(Recipe(network, size, optimizer, rate) for size in SIZES[network])
    best = best_of(replace(best, learning_rate=rate * factor) for factor in (0.5, 2))
    best = best_of([replace(best, batch_size=16)])
    best = best_of([replace(best, prediction="v")])
    return {"seconds": seconds, "trials": _listed(scores), **choose_guidance(arena, best, seconds)}


def choose_guidance(arena: Arena, recipe: Recipe, seconds: float) -> dict[str, Any]:
    """Near the line, since a young network does not show which guidance will take it across."""
    result, model = race(arena, arena.contender(recipe), seconds, _LONGER * seconds)
    scores = {recipe: result.points[-1].score}
    for guided in (replace(recipe, guidance=guidance) for guidance in (2.0, 5.0)):
        scores[guided], _ = judged(arena, model, arena.contender(guided))
    chosen = min(scores, key=lambda recipe: scores[recipe].shortfall)
    return {"guidance_trials": _listed(scores), "chosen": asdict(chosen)}


def _listed(scores: dict[Recipe, Score]) -> list[dict[str, Any]]:
    return [asdict(recipe) | asdict(score) for recipe, score in scores.items()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("networks", choices=SIZES, nargs="+")
    parser.add_argument("--seconds", type=float, default=80, help="of training in each trial")
    parser.add_argument("--out", type=Path, default=Path("work/bench"))
    arguments = parser.parse_args()
    arena = Arena(fashion_project(arguments.out), "valid")
    for network in arguments.networks:
        found = {network: search(arena, network, arguments.seconds)}
        TRIALS.write_text(json.dumps(json.loads(TRIALS.read_bytes()) | found, indent=1) + "\n")


if __name__ == "__main__":
    main()
