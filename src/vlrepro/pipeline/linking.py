"""The `link` stage. DVC can watch only fixed paths, so it links them to local data and models."""

import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from vlrepro.errors import UserError, say
from vlrepro.io.layout import LINKS, MODELS
from vlrepro.io.links import NOTHING, holds_outputs, relink, write_links
from vlrepro.pipeline.dvc_yaml import how_to_freeze
from vlrepro.pipeline.family import LINK, Call, P, Params, Stage, value_at
from vlrepro.pipeline.fingerprints import is_local

AFFECTS_RESULTS = False
Targets = Mapping[str, Path | None]


def _watched(key: str, value: str | tuple[str, ...]) -> Path | None:
    """Return the path that DVC should watch for a param that names local models, if any."""
    if isinstance(value, str):
        path = Path(value).expanduser().resolve()
        # The project's own models/ changes with every run. Training refuses it, with advice.
        return None if MODELS.resolve().is_relative_to(path) else path
    # A param has one link, so that of a list leads to the folder above its local models.
    paths = [Path(name).expanduser().resolve() for name in value if is_local(name)]
    if holds_outputs(folder := Path(os.path.commonpath(paths))):
        raise UserError(
            f"params.yaml: the local models of {key} lie in {folder}, which also holds what the "
            "stages write, so DVC would not see them change. Move them into one folder of their "
            "own, such as data/pretrained, and correct their paths."
        )
    return folder


def _local_weights(stage: Stage, params: Params) -> dict[str, Path | None]:
    values = {key: value_at(params, key) for key in stage.weights}
    return {key: _watched(key, v) if is_local(v) else None for key, v in values.items()}


def link_weights(stages: Iterable[Stage], params: Params) -> None:
    """Make a link for each param of these stages that may name a local model."""
    for stage in stages:
        write_links(_local_weights(stage, params))


def relink_weights(stage: Stage, params: Params) -> None:
    """Renew a stage's links to local models, which may be newer than the last run of `link`."""
    for key, path in _local_weights(stage, params).items():
        if path and os.environ.get("RANK", "0") == "0":
            relink(key, path)


def run_link(call: Call[P], function: Callable[[P], Targets]) -> None:
    """Run the `link` stage. `function` gives the targets of the family's own links."""
    link_weights(call.family.expanded(call.params), call.params)
    write_links(function(call.params))


def mend_links(stages: list[Stage], frozen: set[str]) -> bool:
    """Point missing and broken links to a placeholder. Return whether a target was lost.

    DVC fails on a link that leads nowhere, as in a clone without the data.
    """
    readers: dict[str, list[Stage]] = {}
    for stage in stages:
        names = [Path(path).name for path in stage.deps if Path(path).parent == LINKS]
        for name in (*names, *stage.weights):
            readers.setdefault(name, []).append(stage)
    write_links({})
    lost = {path.name: path.readlink() for path in LINKS.iterdir() if not path.exists()}
    write_links(dict.fromkeys([*lost, *(name for name in readers if not (LINKS / name).exists())]))
    lost = {name: target for name, target in lost.items() if target != Path(NOTHING)}
    needing = [stage for stage in stages if stage.name == LINK]
    needing += [stage for name in lost for stage in readers.get(name, [])]
    if lost and not {stage.group for stage in needing} <= frozen:
        say(
            f"Warning: this machine lacks {', '.join(map(str, lost.values()))}. To go on with "
            f"what DVC has, {how_to_freeze(needing)} and `dvc checkout`."
        )
    return bool(lost)
