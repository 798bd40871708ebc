from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from vlrepro.families.registry import family_of_project, family_with_preset
from vlrepro.io.layout import FINGERPRINTS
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
    from vlrepro.project.presets import kept_params, render_preset
    from vlrepro.project.rewriting import rewrite, set_aside

    present, pipeline = family_of_project(), Path("dvc.yaml")
    wanted = family_with_preset(family or present.name, name)
    kept = kept_params(present, wanted, name)
    rewrite(Path("params.yaml"), render_preset(wanted, name, kept), name)
    if wanted.package != present.package:
        new = render_pipeline(wanted, old=read_text(pipeline), base=render_pipeline(present))
        stages = wanted.expanded(read_params(wanted.params_type))
        locked = (s for s in locked_stages(Path()).values() if RUNNER in str(s["cmd"]))
        made = {out["path"] for stage in locked for out in stage.get("outs", [])}
        set_aside(made - {str(FINGERPRINTS), *(out for s in stages for out in s.outs)}, name)
        rewrite(pipeline, new, wanted.name)  # last, so that a stopped run is completed by its retry
