"""A model around a checkpoint."""

from typing import Any

from vlrepro.errors import UserError
from vlrepro.families.reasoning.layout import NETWORK, TEXT_ONLY
from vlrepro.pipeline.drafts import Assembly


def assemble(assembly: Assembly) -> dict[str, Any]:
    if NETWORK not in assembly.chosen:
        raise UserError(
            f"{assembly.chosen[TEXT_ONLY]} is of the text-only baseline, which answers no rows. "
            f"Name a checkpoint of {NETWORK}."
        )
    return {}
