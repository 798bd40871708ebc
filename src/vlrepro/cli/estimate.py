"""`vlrepro estimate`: predicts each stage's GPU memory."""

from typing import Annotated

from typer import Exit, Option

from vlrepro.families.registry import family_of_project


def estimate(
    gpus: Annotated[
        int | None, Option(min=1, help="The GPUs of all machines. Default: as here.")
    ] = None,
    gib: Annotated[
        float | None, Option(min=0.01, help="Each GPU's memory. Default: as here.")
    ] = None,
) -> None:
    """Say how much GPU memory each stage takes, and what would make it fit. It needs no GPU."""
    family = family_of_project()

    from vlrepro.config.params import read_params
    from vlrepro.engine.gpus import least_gib
    from vlrepro.engine.launch import read_cluster
    from vlrepro.pipeline.estimate import MemoryEstimate, smallest_gpu, stages_with_workload
    from vlrepro.pipeline.preflight import require_batches

    params = read_params(family.params_type)
    gib = gib or least_gib()
    stages = stages_with_workload(family.expanded(params))
    count = gpus or read_cluster().total
    require_batches(family, params, stages, count)
    print(f"Memory on each GPU, with {count} in all:")
    verdicts = {}
    for stage in stages:
        verdicts[stage.name] = MemoryEstimate(family, stage, params, count).verdict(gib)
        print(f"  {verdicts[stage.name].text}", flush=True)
    if sizes := {name: each.gib for name, each in verdicts.items() if each.gib is not None}:
        largest = max(sizes, key=sizes.__getitem__)
        which = "stage" if len(sizes) == len(stages) else "of those with an estimate"
        print(f"The largest {which}, {largest}, needs {smallest_gpu(sizes[largest])}.")
    raise Exit(1 if any(verdict.is_too_large for verdict in verdicts.values()) else 0)
