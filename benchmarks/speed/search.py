"""Chooses each peer's recipe on validation prompts, and records every trial in `search.json`.

One setting varies at a time, and the best trial so far goes on. Trials get equal time. The highest
prompt match wins, and among equals the lowest pixel error.
"""

import argparse
import json
from collections.abc import Iterable
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from torch import nn

from arena import Arena
from peers import SIZES, Recipe
from race import SCORING_STEPS, race

TRIALS = Path(__file__).with_name("search.json")


def chosen_recipes() -> list[Recipe]:
    return [Recipe(**entry["chosen"]) for entry in json.loads(TRIALS.read_bytes()).values()]


def search(arena: Arena, peer: str, seconds: float) -> dict[str, Any]:
    trials: dict[Recipe, dict[str, Any]] = {}
    models: dict[Recipe, nn.Module] = {}

    def best_of(recipes: Iterable[Recipe]) -> Recipe:
        for recipe in recipes:
            result, models[recipe] = race(arena, arena.peer(recipe), seconds, seconds)
            trials[recipe] = asdict(recipe) | asdict(result.points[-1])
            print(trials[recipe], flush=True)
        return max(trials, key=lambda r: (trials[r]["prompt_match"], -trials[r]["pixel_error"]))

    best = best_of(Recipe(peer, size) for size in SIZES[peer])
    best = best_of(replace(best, learning_rate=rate) for rate in (7e-4, 4e-3))
    best = best_of([replace(best, prediction="v")])
    by_guidance = {}
    for guidance in (1.0, 2.0, 3.0):
        contender = arena.peer(replace(best, guidance=guidance))
        images = arena.sample(models[best], contender.design, contender.solver(SCORING_STEPS))
        by_guidance[guidance] = arena.score(images).prompt_match
    chosen = replace(best, guidance=max(by_guidance, key=by_guidance.__getitem__))
    return {"chosen": asdict(chosen), "trials": [*trials.values()], "by_guidance": by_guidance}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", choices=SIZES)
    parser.add_argument("--seconds", type=float, default=100, help="of training in each trial")
    parser.add_argument("--project", type=Path, default=Path("work/bench/project"))
    arguments = parser.parse_args()
    found = search(Arena(arguments.project, "valid"), arguments.peer, arguments.seconds)
    earlier = json.loads(TRIALS.read_bytes()) if TRIALS.exists() else {}
    TRIALS.write_text(json.dumps(earlier | {arguments.peer: found}, indent=1) + "\n")


if __name__ == "__main__":
    main()
