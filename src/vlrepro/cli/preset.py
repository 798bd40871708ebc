"""`vlrepro preset`: switches a project to a preset, and to its variant's stages."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from vlrepro.families.registry import family_of_project, family_with_preset
from vlrepro.io.layout import FINGERPRINTS, WATCHED
from vlrepro.io.textfiles import read_text


def preset(
    name: Annotated[str, Argument(help="Such as smoke, default or gpu.")],
    family: Annotated[
        str | None, Option(help="Change to this family, such as one in src/custom/.")
    ] = None,
) -> None:
    """Rewrite this project's params.yaml to a preset. Your data and the scored split stay."""
    from vlrepro.config.params import read_params
    from vlrepro.pipeline.dvc_yaml import RUNNER, render_pipeline
    from vlrepro.pipeline.record import locked_stages
    from vlrepro.project.presets import kept_params, render_preset, rewrite, set_aside

    present = family_of_project()
    wanted = family_with_preset(family or present.name, name)
    kept = kept_params(present, wanted, name)
    rewrite(Path("params.yaml"), render_preset(wanted, name, kept), name)
    if wanted.package == present.package:
        return

    # Another family or variant has other stages, which would never clear some of the old outputs.
    pipeline = Path("dvc.yaml")
    new_text = render_pipeline(wanted, old=read_text(pipeline), base=render_pipeline(present))
    new_stages = wanted.expanded(read_params(wanted.params_type))
    new_outputs = {str(FINGERPRINTS), *(out for stage in new_stages for out in stage.outs)}
    old_stages = [stage for stage in locked_stages(Path()).values() if RUNNER in str(stage["cmd"])]
    old_outputs = {out["path"] for stage in old_stages for out in stage.get("outs", [])}
    links = {out for out in old_outputs if Path(out).is_relative_to(WATCHED)}  # to the same folders
    set_aside(old_outputs - links - new_outputs, name)
    rewrite(pipeline, new_text, wanted.name)  # last, so that a retry completes a stopped run
