"""A cascade around checkpoints, as far up as its U-Nets have weights."""

from typing import Any

from vlrepro.errors import UserError, say
from vlrepro.pipeline.drafts import Assembly
from vlrepro.pipeline.model_store import read_network


def assemble(assembly: Assembly) -> dict[str, Any]:
    unets, names, side = assembly.params["unets"], list[str](), None
    for name in sorted(unets, key=lambda name: unets[name]["image_size"]):
        is_there = assembly.borrow(f"unets/{name}")
        design = read_network(f"unets/{name}", assembly.folder)["design"] if is_there else None
        if not design or (design["lowres"] or {}).get("image_size") != side:
            if {*assembly.chosen} - {f"unets/{name}" for name in names}:
                raise UserError(
                    f"{name} has no weights that fit, and the checkpoint enlarges its pictures. "
                    f"Train it, or name one of its checkpoints too: --checkpoint {name}=last."
                )
            say(f"{name} has no weights that fit yet, so the pictures stop at {side} px.")
            break
        names, side = [*names, name], design["image_size"]
    sampling = {
        key: value[: len(names)] if isinstance(value, list) else value
        for key, value in assembly.params["sampling"].items()
    }
    framing = {key: assembly.params["data"][key] for key in ("fit", "background")}
    return {"unets": names, "sampling": sampling, "framing": framing}
