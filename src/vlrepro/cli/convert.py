from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from vlrepro.cli.dispatch import TrustCode
from vlrepro.cli.models import Checkpoint, Model, opened, stored_model
from vlrepro.errors import UserError, say
from vlrepro.families.loading import StoredModel
from vlrepro.families.registry import DEFAULT_FAMILY, family_of
from vlrepro.io.transactions import adding_files


def convert(
    out: Annotated[Path, Argument(help="A new or empty folder.")],
    to: Annotated[Literal["diffusers"], Option(help="The library that is to open it.")],
    model: Model = Path("models"),
    checkpoint: Checkpoint = None,
    trust_code: TrustCode = False,
) -> None:
    """Write a latent model as a pipeline that needs no vlrepro, with a card and any LoRA."""
    found = StoredModel.find(model, checkpoint or [])  # before any code of its own takes over
    if not (family := family_of(found.config)).convert:
        what = f"of the {family.name} family, which diffusers has no pipeline for."
        if family.name == DEFAULT_FAMILY:
            what = (
                "a pixel cascade, whose U-Nets and continuous noise levels diffusers has no class "
                "for. Train with a latent preset (`vlrepro preset latent`) to convert the result."
            )
        raise UserError(f"{found.folder} is {what}")
    if found.has_edited_code:
        raise UserError(
            f"{found.folder} was made with edited code, which diffusers would not run, so the "
            "pipeline could draw other pictures. Draw with `vlrepro generate`, or undo the edits "
            "in its project, run `dvc repro`, and convert that model."
        )
    stored = stored_model(model, checkpoint, trust_code)

    from safetensors import SafetensorError

    from vlrepro.paper.pipeline_card import write_card

    with adding_files(out) as addition:
        try:
            facts = family.load(family.convert)(opened(stored), addition.path)
        except SafetensorError as error:
            raise UserError(f"{out} cannot be written ({error}). Free some disk space.") from None
        write_card(addition.path, family.card, stored, facts)
    say(f"Wrote {out}. Its README.md shows how {to} opens it.")
