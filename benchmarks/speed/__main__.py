"""`make bench`: our U-Net against three peers, side by side. docs/speed.md has the method."""

import argparse
import json
import os
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import efficiency
from arena import OURS, Arena
from plot import draw_races
from project import Project, fashion_project
from race import Race, race
from search import chosen_recipes
from vlrepro.engine.device import describe_hardware

_SEEDS = 3  # of our own short race, whose median counts


def _report(title: str, figures: Any) -> Any:
    rounded = json.loads(json.dumps(figures), parse_float=lambda text: float(f"{float(text):.4g}"))
    print(f"{title}: {json.dumps(rounded, indent=1)}", flush=True)
    return rounded


def headline(ours: Race, peers: list[Race]) -> dict[str, Any]:
    fastest = min(peers, key=lambda one: one.seconds)
    ratio = round(fastest.seconds / ours.seconds, 2) if ours.arrived else None
    quickest = min(one.points[-1].ms_per_image for one in peers)
    return {
        "generative_ratio": ratio,
        "is_lower_bound": not fastest.arrived,
        "sampling_ratio": round(quickest / ours.points[-1].ms_per_image, 2),
    }


def main() -> None:
    parser = argparse.ArgumentParser(prog="python benchmarks/speed", description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("work/bench"))
    parser.add_argument("--cap", type=float, default=360, help="seconds of training for each peer")
    arguments = parser.parse_args()
    out, cap = arguments.out.resolve(), arguments.cap
    os.environ["VLREPRO_DEVICE"] = "cpu"  # throughput.py is for GPUs
    os.environ.pop("MLFLOW_TRACKING_URI", None)
    arena, default = Arena(fashion_project(out), "test"), Project(out / "default")
    hardware = describe_hardware(default.device)
    baselines = {name: asdict(score) for name, score in arena.baselines().items()}
    results: dict[str, Any] = {"hardware": hardware, "baselines": _report("Baselines", baselines)}

    recipes = chosen_recipes()
    our_recipe = recipes.pop(OURS)
    peers = [*map(arena.contender, recipes.values())]  # first, so that a missing one shows at once
    tries = [race(arena, arena.contender(our_recipe, seed), 10, cap)[0] for seed in range(_SEEDS)]
    ours = sorted(tries, key=lambda one: one.seconds)[_SEEDS // 2]
    races = [race(arena, peer, 30, cap)[0] for peer in peers]
    # Muon is not theirs, so it is no contender. It shows how much of the lead the optimiser gives.
    standings = [
        (one.seconds if one.arrived else 2 * cap, one.points[-1].score.kid) for one in races
    ]
    best = [*recipes.values()][standings.index(min(standings))]
    lent = arena.contender(replace(best, optimizer="muon", learning_rate=0.004))
    shown = [ours, *races, race(arena, lent, 30, cap)[0]]
    draw_races(shown, hardware, out / "quality-against-time.png")
    results["points"] = {one.name: [asdict(point) for point in one.points] for one in shown}
    results["our_seconds_by_seed"] = [one.seconds for one in tries]
    results["races"] = _report(
        "Time to the line",
        {
            one.name: {"arrived": one.arrived, **asdict(one.points[-1]), "seconds": one.seconds}
            for one in shown
        },
    )
    for name in default.params.cascade:
        figures = {**efficiency.arithmetic(default, name), "time": efficiency.phases(default, name)}
        results[name] = _report(f"Training {name}", figures)

    last = headline(ours, races) | {"matmul_peak_share": results["base"]["float32"]["peak_share"]}
    (out / "results.json").write_text(json.dumps(results | last, indent=1) + "\n")
    print(f"Wrote results.json and quality-against-time.png to {arguments.out}.")
    print(json.dumps(last))


if __name__ == "__main__":
    main()
