"""`make bench`: our base U-Net against three peers, side by side. docs/speed.md has the method."""

import argparse
import json
import os
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import efficiency
import sampling
from arena import Arena
from plot import draw_races
from race import race
from search import chosen_recipes
from vlrepro.engine.device import describe_hardware

_SEEDS = 3  # of our own short race, whose median counts


def _report(title: str, figures: Any) -> Any:
    rounded = json.loads(json.dumps(figures), parse_float=lambda text: float(f"{float(text):.4g}"))
    print(f"{title}: {json.dumps(rounded, indent=1)}", flush=True)
    return rounded


def main() -> None:
    parser = argparse.ArgumentParser(prog="python benchmarks/speed", description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("work/bench"))
    parser.add_argument("--cap", type=float, default=360, help="seconds of training for each peer")
    arguments = parser.parse_args()
    out, cap = arguments.out.resolve(), arguments.cap
    os.environ["VLREPRO_DEVICE"] = "cpu"  # throughput.py is for GPUs
    os.environ.pop("MLFLOW_TRACKING_URI", None)
    arena, valid = (Arena(out / "project", split) for split in ("test", "valid"))
    hardware = describe_hardware(arena.device)
    results: dict[str, Any] = {"hardware": hardware, "copy_baseline": arena.copy_baseline}

    recipes = chosen_recipes()
    peers = [arena.peer(recipe) for recipe in recipes]  # first, so that a missing one shows at once
    # The search's trials are short, which favours small networks, so a larger one races too.
    larger = arena.peer(replace(recipes[0], size="patch 4, 3 × 128"))
    peers.append(replace(larger, name=f"{larger.name}, larger"))
    tries = [(c, *race(arena, c, 3, cap)) for c in (arena.ours(seed=n) for n in range(_SEEDS))]
    ours, our_race, our_model = sorted(tries, key=lambda entry: entry[1].seconds)[_SEEDS // 2]
    races, models = zip(*(race(arena, peer, 10, cap) for peer in peers), strict=True)
    fastest = min(races, key=lambda one: one.seconds)
    # Muon is not theirs, so it is no contender. It shows how much of the lead the optimiser gives.
    lent = replace(recipes[0], optimizer="muon", learning_rate=0.004)
    shown = [our_race, *races, race(arena, arena.peer(lent), 10, cap)[0]]
    draw_races(shown, arena.copy_baseline, hardware, out / "quality-against-time.png")
    results["points"] = {one.name: [asdict(point) for point in one.points] for one in shown}
    results["our_seconds_by_seed"] = [entry[1].seconds for entry in tries]
    results["races"] = _report(
        "Time to the target",
        {
            one.name: {"arrived": one.arrived, **asdict(one.points[-1]), "seconds": one.seconds}
            for one in shown
        },
    )

    trained = list(zip(peers, models, strict=True))
    timings = sampling.compare(arena, valid, (ours, our_model), trained)
    results["sampling"] = _report("Sampling", timings)
    for name in arena.params.cascade:
        figures = {**efficiency.arithmetic(arena, name), "time": efficiency.phases(arena, name)}
        results[name] = _report(f"Training {name}", figures)

    quickest = min(peer["ms_per_image"] for peer in timings["peers"].values())
    fewest = timings["ours"][timings["fewest_steps"]]
    headline = {
        "time_to_quality_ratio": (
            round(fastest.seconds / our_race.seconds, 2) if our_race.arrived else None
        ),
        "is_lower_bound": not fastest.arrived,
        "sampling_ratio": round(quickest / fewest["ms_per_image"], 2),
        "matmul_peak_share": results["base"]["float32"]["peak_share"],
    }
    (out / "results.json").write_text(json.dumps(results | headline, indent=1) + "\n")
    print(f"Wrote results.json and quality-against-time.png to {arguments.out}.")
    print(json.dumps(headline))


if __name__ == "__main__":
    main()
