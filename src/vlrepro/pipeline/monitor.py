"""Shows a training run's progress, and sends its curves and previews to MLflow."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from PIL import Image
from torch import nn

from vlrepro.engine.fit import Observer
from vlrepro.io.progress import Progress
from vlrepro.tracking.relay import Run

AFFECTS_RESULTS = False


@dataclass(frozen=True)
class Preview:
    """A picture that `draw` makes with the EMA model, at intervals and after the last step."""

    every_steps: int
    draw: Callable[[nn.Module], Image.Image]


class Monitor(Observer):
    """The observer of a training stage. Its progress bar lasts as long as `stack`."""

    def __init__(
        self, name: str, preview: Preview | None, run: Run, folder: Path, stack: ExitStack
    ) -> None:
        self.name = name
        self.preview = preview
        self.run = run
        self.folder = folder
        self.stack = stack
        self.losses: dict[str, float] = {}

    def started(self, step: int, total_steps: int, history: list[dict[str, float]]) -> None:
        self.run.log_machine()  # now, since a killed run does not come to its end
        for row in history:  # a kill may have come before these were sent
            self.run.log_metrics({n: v for n, v in row.items() if n != "step"}, int(row["step"]))
        self.progress = self.stack.enter_context(Progress(self.name, total_steps, step))

    def measured(self, step: int, metrics: Mapping[str, float]) -> None:
        self.run.log_metrics(metrics, step)
        for split in ("train", "valid"):
            if f"{split}_loss" in metrics:
                self.losses[split] = metrics[f"{split}_loss"]
        self.progress.note = ", ".join(f"{n} loss {loss:.4g}" for n, loss in self.losses.items())

    def needs_model(self, step: int) -> bool:
        every = self.preview and self.preview.every_steps
        return bool(every and (step % every == 0 or step == self.progress.total))

    def stepped(self, step: int, model: nn.Module) -> None:
        if self.preview and self.needs_model(step):
            path = self.folder / "previews" / f"step-{step:09d}.png"
            path.parent.mkdir(exist_ok=True)
            self.preview.draw(model).save(path)
            self.run.log_file(path, "previews")
        self.progress.update(step)
