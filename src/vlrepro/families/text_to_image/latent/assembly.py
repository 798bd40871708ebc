"""A latent model around a checkpoint."""

from typing import Any

from vlrepro.pipeline.assembly import Assembly


def assemble(assembly: Assembly) -> dict[str, Any]:
    return {"sampling": assembly.params["sampling"]}
