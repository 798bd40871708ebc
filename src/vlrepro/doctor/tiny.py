"""Runs a family's `tiny` preset in the working folder, in this process and without DVC or MLflow.

Such a preset has a few steps, generated data and random encoders, so it needs no network. If there
are several processes, all of them call these functions.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from vlrepro.config.params import read_params
from vlrepro.engine.distributed import all_gather, is_leader, process_count
from vlrepro.families.registry import DEFAULT_FAMILY, family_packages, with_variants
from vlrepro.pipeline.family import Call, Family, value_at
from vlrepro.project.presets import preset_params, render_preset


def tiny_preset(family: Family) -> str:
    return f"{family.variant}-tiny" if family.variant else "tiny"


def tiny_families() -> list[Family]:
    """List vlrepro's own families and their variants, the default family first."""
    names = [name for name, package in family_packages().items() if package.startswith("vlrepro.")]
    names.sort(key=lambda name: name != DEFAULT_FAMILY)
    return [family for name in names for family in with_variants(name)]


def write_tiny_params(family: Family, changes: Mapping[str, Any] | None = None) -> None:
    """Write the family's `tiny` preset as `params.yaml`, with `changes` by dotted key."""
    if is_leader():
        changes = {**_batch_sizes(family), **(changes or {})}
        text = render_preset(family, tiny_preset(family), list(changes.items()))
        Path("params.yaml").write_text(text, "utf-8")
    all_gather(None)


def _batch_sizes(family: Family) -> dict[str, int]:
    """Return the changes that give each process at least two examples of every batch."""
    if process_count() == 1:
        return {}
    params = preset_params(family, tiny_preset(family), [])
    keys = [f"{stage.train_key}.batch_size" for stage in family.expanded(params) if stage.network]
    return {key: max(value_at(params, key), 2 * process_count()) for key in keys}


def stage_calls(family: Family) -> list[Call[Any]]:
    """List the family's stages in order, each with the params of the working folder."""
    params = read_params(family.params_type)
    return [Call(family, stage, params, is_tracked=False) for stage in family.expanded(params)]


def run_stage(call: Call[Any]) -> None:
    """Run one stage, and wait until every process has finished it."""
    stage, threads = call.stage, torch.get_num_threads()
    if is_leader() or stage.network or stage.is_shared:
        call.family.runner(stage)(call)
        torch.set_num_threads(threads)  # a data stage may lower it
    all_gather(None)
