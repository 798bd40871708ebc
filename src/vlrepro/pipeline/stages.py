"""The kinds of stage that a family's pipeline is made of. Each names the family's function."""

from collections.abc import Mapping, Sequence

from vlrepro.pipeline.family import EVALUATE, LINK, READING, Stage

Names = Sequence[str]
_SHARED = "vlrepro.pipeline"
_FILTERING = ("limit", "min_side", "shrink_to", "background", "max_rejected_share")
_SOURCE = [f"data.{key}" for key in READING]
FRAMING = ("data.background", "data.image_size", "data.fit")
SPLITTING = ("data.split_seed", "data.valid_share", "data.test_share")


def plain_stage(
    name: str,
    function: str,
    *,
    outs: Names,
    params: Names = (),
    deps: Names = (),
    weights: Names = (),
    foreach: Names = (),
    is_shared: bool = False,
    workload: str | None = None,
) -> Stage:
    """`function(params)`, with any key after them, writes the outs, and may return numbers."""
    code = f"{_SHARED}.running.run_plain", function
    return Stage(
        name,
        code,
        (*params,),
        (*deps,),
        (*outs,),
        (*weights,),
        foreach={key: {} for key in foreach} or None,
        is_shared=is_shared,
        workload=workload,
    )


def training_stage(
    name: str,
    function: str,
    *,
    network: str,
    params: Names,
    deps: Names = (),
    weights: Names = (),
    advisers: Names = (),
    harmless: Names = (),
    selecting: Names = (),
    train_key: str = "train",
    folder: str = "models",
    foreach: str | Mapping[str, Mapping[str, str]] | None = None,
    unless: str | None = None,
    workload: str | None = None,
) -> Stage:
    """`function(params, device)`, with the key of a `foreach` after them, returns a `Training`.

    `unless(params)` may return a reason to skip it. A run resumes across `harmless` params. The
    network starts from the models that `weights` name; `advisers` only teach or judge it.
    """
    code = f"{_SHARED}.training.run_training", function, *filter(None, [unless])
    outs = f"{folder}/{network}", f"reports/plots/{network}"
    starts = *weights, f"{train_key}.init_from"
    keys = "seed", *params
    return Stage(
        name,
        code,
        keys,
        (*deps,),
        outs,
        (*advisers, *starts),
        network,
        train_key,
        (*harmless,),
        (*selecting,),
        foreach,
        starts=starts,
        workload=workload,
    )


def evaluation_stage(
    function: str,
    rows: str,
    *,
    deps: Names,
    params: Names = (),
    outs: Names = (),
    weights: Names = (),
    is_shared: bool = False,
    workload: str | None = None,
) -> Stage:
    """`function(params, save_config)` returns `Scores`.

    `rows(params)` yields the held-out examples for users' metrics, as rows that `predict` takes.
    """
    code = f"{_SHARED}.evaluating.run_evaluation", function, rows
    usual = "reports/metrics.json", "models/config.json", "models/code", "reports/figures/evaluate"
    reads = *deps, "reports/plots"
    return Stage(
        EVALUATE,
        code,
        (*params, "evaluate"),
        reads,
        (*usual, *outs),
        (*weights,),
        is_shared=is_shared,
        workload=workload,
    )


def generation_stage(
    function: str, *, params: Names, deps: Names = (), outs: Names = (), workload: str | None = None
) -> Stage:
    """`function(params)` draws into `reports/figures/generate`."""
    code = f"{_SHARED}.publishing.run_generation", function
    made = "reports/figures/generate", *outs
    return Stage(
        "generate", code, ("seed", *params, "generate"), (*deps, "models"), made, workload=workload
    )


def link_stage(function: str, *, params: Names) -> Stage:
    """`function(params)` returns the local folder, or None, for each name under `data/links`."""
    return Stage(LINK, (f"{_SHARED}.linking.run_link", function), (*params,), outs=("data/links",))


def links(*names: str) -> list[str]:
    return [f"data/links/{name}" for name in names]


def image_link_stage(*code: str, params: Names = ()) -> Stage:
    """For captioned images. `code` is the family's reader, and any function for further links."""
    code = f"{_SHARED}.downloading.run_link", *code
    return Stage(LINK, code, (*_SOURCE, *params), outs=("data/links",))


def image_download_stage(reader: str, *, params: Names = ()) -> Stage:
    keys = *_SOURCE, *(f"data.{key}" for key in _FILTERING), *params, "download"
    code = f"{_SHARED}.downloading.run_download", reader
    return Stage("download", code, keys, (*links("source", "images"),), ("data/raw",))


def image_preprocess_stage(
    function: str = f"{_SHARED}.preprocessing.preprocess", *, params: Names = (), deps: Names = ()
) -> Stage:
    keys = *params, "data.image_size", "data.fit", "data.storage", *SPLITTING
    reads = "data/raw", *deps
    return plain_stage("preprocess", function, params=keys, deps=reads, outs=["data/prepared"])
