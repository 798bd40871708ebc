"""`vlrepro convert`: writes a trained model as a diffusers pipeline, with a model card."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

from vlrepro.cli.models import Checkpoint, Model, TrustCode, load_predictor, stored_model
from vlrepro.errors import UserError, say
from vlrepro.families.loading import StoredModel
from vlrepro.families.registry import family_of
from vlrepro.io.files import write_text
from vlrepro.io.transactions import adding_files
from vlrepro.pipeline.card import Card


def convert(
    out: Annotated[Path, Argument(help="A new or empty folder.")],
    to: Annotated[Literal["diffusers"], Option(help="The library that is to open it.")],
    model: Model = Path("models"),
    checkpoint: Checkpoint = None,
    trust_code: TrustCode = False,
) -> None:
    """Write a latent model as a pipeline that needs no vlrepro, with a card and any LoRA."""
    found = StoredModel.find(model, checkpoint or [])  # before any code of its own takes over
    family = family_of(found.config)
    if not family.convert:
        usual = f"is of the {family.name} family, which diffusers has no pipeline for."
        raise UserError(f"{found.folder} {family.why_not_convertible or usual}")
    if found.has_edited_code:
        raise UserError(
            f"{found.folder} was made with edited code, which diffusers would not run, so the "
            "pipeline could draw other pictures. Draw with `vlrepro generate`, or undo the edits "
            "in its project, run `dvc repro`, and convert that model."
        )
    stored = stored_model(model, checkpoint, trust_code)

    from safetensors import SafetensorError

    with adding_files(out) as addition:
        try:
            facts = family.load(family.convert)(load_predictor(stored), addition.path)
        except SafetensorError as error:
            raise UserError(f"{out} cannot be written ({error}). Free some disk space.") from None
        _write_card(addition.path, family.card, stored, facts)
    say(f"Wrote {out}. Its README.md shows how {to} opens it.")


def _write_card(out: Path, card: Card, model: StoredModel, facts: Mapping[str, Any]) -> None:
    """Write the pipeline's `README.md`. `facts` are what the family's `convert` returned."""
    from vlrepro.paper.rendering import render
    from vlrepro.pipeline.init_from import STARTS
    from vlrepro.pipeline.model_store import read_network
    from vlrepro.pipeline.reports import TALLIES, describe_tallies

    values = {
        **facts,
        "card": card,
        "credit": model.config.get("data_credit"),
        "starts": read_network(facts["network"], model.folder).get(STARTS, []),
        "tallies": describe_tallies(model.config.get(TALLIES, {})),
        "checkpoint": model.checkpoints[0].stem if model.checkpoints else None,
    }
    # The call's arguments are code, and must not be escaped as Markdown.
    call = "".join(f"    {name}={value},\n" for name, value in facts["call"].items())
    text = render("pipeline-card.md", values).replace("<!-- call -->\n", call, 1)
    write_text(out / "README.md", text)
