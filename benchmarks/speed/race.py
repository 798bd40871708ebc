"""Trains a contender against the clock, which stands still while it is scored."""

import copy
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from torch import nn

from arena import Arena, Contender
from vlrepro.engine.fit import Observer, fit

TARGET = 0.70
SCORING_STEPS = 8


@dataclass(frozen=True)
class Point:
    seconds: float
    examples: int
    prompt_match: float
    pixel_error: float


@dataclass
class Race:
    name: str
    points: list[Point] = field(default_factory=list)

    @property
    def arrived(self) -> bool:
        return self.points[-1].prompt_match >= TARGET

    @property
    def seconds(self) -> float:
        """To the target, between the two scores around it. A lower bound if it never arrived."""
        last = self.points[-1]
        if not self.arrived or len(self.points) == 1:
            return last.seconds
        before = self.points[-2]
        share = (TARGET - before.prompt_match) / (last.prompt_match - before.prompt_match)
        return before.seconds + share * (last.seconds - before.seconds)


class _Finished(Exception):
    pass


class _Timekeeper(Observer):
    def __init__(self, arena: Arena, contender: Contender, first: float, cap: float) -> None:
        self.arena, self.contender, self.due, self.cap = arena, contender, first, cap
        self.race = Race(contender.name)
        self.zero = time.perf_counter() - contender.setup_seconds

    def stepped(self, step: int, model: nn.Module) -> None:
        seconds = time.perf_counter() - self.zero
        if seconds < self.due:
            return
        contender = self.contender
        images = self.arena.sample(model, contender.design, contender.solver(SCORING_STEPS))
        score, examples = self.arena.score(images), step * contender.job.settings.batch_size
        self.race.points.append(Point(seconds, examples, score.prompt_match, score.pixel_error))
        print(f"{contender.name}: {score.prompt_match:.3f} after {seconds:.1f} s", flush=True)
        if self.race.arrived or seconds >= self.cap:
            self.model = copy.deepcopy(model)
            raise _Finished
        # Scoring costs time too, so it is frequent only near the target.
        growth = 2 if score.prompt_match < 0.2 else 1.4 if score.prompt_match < 0.5 else 1.12
        self.due = min(seconds * growth, self.cap)
        self.zero = time.perf_counter() - seconds


def race(arena: Arena, contender: Contender, first: float, cap: float) -> tuple[Race, nn.Module]:
    """Scores from `first` seconds on, until the target or `cap`. Also gives the last EMA."""
    keeper = _Timekeeper(arena, contender, first, cap)
    with tempfile.TemporaryDirectory() as folder, suppress(_Finished):
        keeper.model = fit(contender.job, Path(folder), arena.device, keeper).model
    return keeper.race, keeper.model
