"""A latent model around a checkpoint."""

from typing import Any

from vlrepro.pipeline.drafts import Assembly


def assemble(assembly: Assembly) -> dict[str, Any]:
    params = assembly.params
    framing = {key: params["data"][key] for key in ("fit", "background")}
    return {"sampling": params["sampling"], "framing": framing, "buckets": params["vae"]["buckets"]}
