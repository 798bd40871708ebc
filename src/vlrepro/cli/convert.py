import tempfile
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from vlrepro.cli.dispatch import TrustCode
from vlrepro.cli.models import Checkpoint, Model, opened, stored_model
from vlrepro.errors import UserError, say
from vlrepro.families.registry import DEFAULT_FAMILY, family_of
from vlrepro.io.files import require_empty


def convert(
    out: Annotated[Path, Argument(help="A new or empty folder.")],
    to: Annotated[Literal["diffusers"], Option(help="The library that is to open it.")],
    model: Model = Path("models"),
    checkpoint: Checkpoint = None,
    trust_code: TrustCode = False,
) -> None:
    """Write a latent model as a pipeline that needs no vlrepro, with a card and any LoRA."""
    stored = stored_model(model, checkpoint, trust_code)
    if not (family := family_of(stored.config)).convert:
        what = f"of the {family.name} family, which diffusers has no pipeline for."
        if family.name == DEFAULT_FAMILY:
            what = (
                "a pixel cascade, whose U-Nets and continuous noise levels diffusers has no class "
                "for. Train with a latent preset (`vlrepro preset latent`) to convert the result."
            )
        raise UserError(f"{stored.folder} is {what}")
    require_empty(out)
    if stored.config.get("code"):
        say("Warning: the pipeline gets the weights, but none of this model's edited code.")

    from safetensors import SafetensorError

    from vlrepro.paper.pipeline_card import write_card

    out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=out, prefix=".partial-") as place:
        try:
            facts = family.load(family.convert)(opened(stored), Path(place))
        except SafetensorError as error:
            raise UserError(f"{out} cannot be written ({error}). Free some disk space.") from None
        write_card(Path(place), family.card, stored, facts)
        for path in list(Path(place).iterdir()):
            path.rename(out / path.name)
    say(f"Wrote {out}. Its README.md shows how {to} opens it.")
