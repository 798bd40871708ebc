"""The model card of a converted pipeline."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from vlrepro.families.loading import StoredModel
from vlrepro.io.files import write_text
from vlrepro.paper.rendering import render
from vlrepro.pipeline.card import Card
from vlrepro.pipeline.init_from import STARTS
from vlrepro.pipeline.model_store import read_network
from vlrepro.pipeline.reports import TALLIES, describe_tallies


def write_card(out: Path, card: Card, model: StoredModel, facts: Mapping[str, Any]) -> None:
    """`facts` are what the family's `convert` returned."""
    starts = read_network("denoiser", model.folder).get(STARTS, [])
    values = {**facts, "card": card, "credit": model.config.get("data_credit"), "starts": starts}
    values["tallies"] = describe_tallies(model.config.get(TALLIES, {}))
    values["checkpoint"] = next((path.stem for path in model.checkpoints), None)
    call = "".join(f"    {name}={value},\n" for name, value in facts["call"].items())
    write_text(
        out / "README.md", render("pipeline-card.md", values).replace("<!-- call -->\n", call, 1)
    )
