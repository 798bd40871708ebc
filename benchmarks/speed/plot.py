"""Quality against training time."""

from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import ScalarFormatter

from race import TARGET, Race


def draw_races(races: Sequence[Race], copy_baseline: float, hardware: str, path: Path) -> None:
    figure = Figure(figsize=(7.5, 4.8), layout="constrained")
    axes = figure.subplots()
    for race in races:
        time = f"{race.seconds:.0f} s" if race.arrived else f"over {race.seconds:.0f} s"
        seconds, matches = zip(*((p.seconds, p.prompt_match) for p in race.points), strict=True)
        axes.plot(seconds, matches, "o-", markersize=3, label=f"{race.name}: {time}")
    for level, name in ((TARGET, "target"), (copy_baseline, "copying a training picture")):
        axes.axhline(level, color="grey", linewidth=0.8, linestyle=":")
        axes.annotate(name, (0.005, level + 0.01), xycoords=("axes fraction", "data"), size=8)
    axes.set(xscale="log", xlabel="seconds of training", ylim=(0, 0.8))
    axes.set_ylabel("prompt match at 32 px, OpenMoji test prompts")
    axes.xaxis.set_major_formatter(ScalarFormatter())
    axes.set_title(f"Trained in float32 on {hardware}", loc="left", size=9)
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside lower center", ncols=2, frameon=False, fontsize=8)
    figure.savefig(path, dpi=130, metadata={"Software": None})
