"""Opens a project from Python, with its params and a torch dataset for each split."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from operator import index
from os import PathLike
from pathlib import Path
from typing import Any, Self

from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import Dataset, default_collate

from vlrepro.config.lazy import resolve
from vlrepro.config.params import parse_yaml, validate
from vlrepro.data.settings import SPLITS
from vlrepro.errors import UserError, listed, say, suggest
from vlrepro.families.registry import family_name_in, find_family
from vlrepro.io.importing import project_source, use_source
from vlrepro.io.layout import PREPARED
from vlrepro.io.textfiles import read_text
from vlrepro.pipeline.changes import changes_to_stages
from vlrepro.pipeline.code import Source, file_of
from vlrepro.pipeline.family import Family, Stage, overlap, with_upstream

AFFECTS_RESULTS = False


@dataclass(frozen=True)
class Project:
    """What `vlrepro.open_project` returns. Its `params` are params.yaml as it was then."""

    folder: Path
    params: Any = field(repr=False)
    _family: Family = field(repr=False)

    @classmethod
    def open(cls, given: str | PathLike[str] | None) -> Self:
        """Open the project in the `given` folder, or else the nearest from the working folder."""
        folder = Path(given or ".").expanduser().resolve()
        if given is None:
            folder = next(
                (p for p in (folder, *folder.parents) if (p / "dvc.yaml").is_file()), folder
            )
        family = _import_family(folder)
        path = folder / "params.yaml"
        if not path.is_file():
            raise UserError(f"{path} is missing. Restore it from git.")
        # Unlike `read_params`, this imports none of the functions that the params name.
        values = parse_yaml(read_text(path), str(path))
        return cls(folder, validate(family.params_type, values, str(path)), family)

    def dataset(self, split: str) -> "SplitDataset":
        """Return the examples of the "train", "valid" or "test" split, without augmentation."""
        if self._family.dataset is None:
            raise UserError(
                f"The family {self._family.name} declares no dataset. Write a function that takes "
                "the project and a split and returns the examples, and name it as `dataset` of "
                f"FAMILY in {self._family.folder / 'family.py'}."
            )
        if split not in SPLITS:
            raise UserError(f"There is no split {split!r}. {suggest(str(split), SPLITS)}")
        if stages := self._data_stages():
            self._check_data(stages)
        return SplitDataset(self, self._family.absolute(self._family.dataset), split)

    def _data_stages(self) -> list[Stage]:
        """List the stages up to `data/prepared` or, without that, those that training needs."""
        stages = self._family.expanded(self.params)
        ends = [stage for stage in stages if overlap(stage.outs, [str(PREPARED)])]
        ends += [stage for stage in stages if stage.network]
        return [
            stage for end in ends[:1] for stage in with_upstream(end, stages) if not stage.network
        ]

    def _check_data(self, stages: Sequence[Stage]) -> None:
        """Refuse data that is absent, and warn of data that the stages would now make otherwise."""
        last = stages[-1]
        remedy = f"Run `dvc repro {last.name}` in {self.folder}"
        for path in (self.folder / out for out in last.outs):
            if not path.exists():
                raise UserError(f"{path} does not exist yet. {remedy}, or `dvc pull` in a clone.")
        if changes := changes_to_stages(self.folder, [stage.name for stage in stages]):
            say(
                f"Warning: this is the data as prepared, and now {listed(changes, 3, '; ')}. "
                f"{remedy} to bring it up to date."
            )


def _import_family(project: Path) -> Family:
    """Import a project's family, if this process can run its params and dataset as written."""
    name = family_name_in(project)
    if (source := project_source(project)) is None:
        raise UserError(
            f"{project} has no src/vlrepro with `open_project`. Run `vlrepro upgrade` there first."
        )
    own = f"custom/{name.partition('/')[0].replace('-', '_')}/family.py"
    use_source(source, [own] if (source / own).is_file() else [])
    family = find_family(name)
    names = filter(None, [".family.FAMILY", family.params, family.dataset])
    use_source(source, set(map(file_of, Source(source).reach(map(family.absolute, names)).hashes)))
    return family


class SplitDataset(Dataset[Any]):
    """One split of a project's data. An example is read when it is indexed."""

    def __init__(self, project: Project, function: str, split: str) -> None:
        self._arguments = project, function, split
        self._examples = resolve(function)(project, split)

    def __reduce__(self) -> tuple[Any, ...]:
        """Have a DataLoader's worker open the files itself, so that no data is copied to it."""
        return SplitDataset, self._arguments

    def __repr__(self) -> str:
        project, _, split = self._arguments
        return f"<{len(self):,} {split} examples of {project.folder}>"

    def __len__(self) -> int:
        return len(self._examples)

    def __getitem__(self, number: int) -> Any:
        if not -len(self) <= (number := index(number)) < len(self):
            raise IndexError(f"There is no example {number} among {len(self)}.")
        return self._examples[number % len(self)]

    @staticmethod
    def collate(examples: Sequence[Any]) -> Any:
        """Batch examples of unequal lengths, as a DataLoader's `collate_fn`.

        Tensors are padded with zeros along their first axis. Texts and lists stay one per example.
        """
        first = examples[0]
        if isinstance(first, Mapping):
            return {key: SplitDataset.collate([each[key] for each in examples]) for key in first}
        if isinstance(first, Tensor) and first.ndim:
            return pad_sequence(list(examples), batch_first=True)
        return list(examples) if isinstance(first, list) else default_collate(list(examples))
