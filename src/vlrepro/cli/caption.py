"""`vlrepro caption`: labels a folder of pictures with a captioning model."""

import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from vlrepro.cli.models import TrustCode, load_predictor, stored_model
from vlrepro.errors import UserError, say
from vlrepro.families.registry import DEFAULT_FAMILY, find_family
from vlrepro.io.files import hash_value

_DEFAULT_MODEL = "HuggingFaceTB/SmolVLM-500M-Instruct@753c1752602b5e739af7a7fa6947a635051897a3"


@dataclass
class _TrainedCaptioner:
    """A vlrepro captioner, in the form that `write_captions` takes a pretrained model."""

    label: str
    model: Any

    def __call__(self, image: object) -> str:
        return self.model.caption(image)


def _load_trained(path: Path, prompt: str | None, trust_code: bool) -> _TrainedCaptioner | None:
    """Load the captioner at `path`. Return None if that is no project, model or checkpoint."""
    config = path / "config.json"
    is_model = config.is_file() and b'"format_version"' in config.read_bytes()
    if not (is_model or path.is_file() or (path / "dvc.yaml").is_file()):
        return None
    stored = stored_model(path, None, trust_code)
    if (family := stored.config["family"]) != "captioner":
        raise UserError(f"--model {path} is of the {family} family. Name a captioner.")
    if prompt:
        raise UserError(f"--model {path} takes no prompt. Leave out --prompt.")
    model: Any = load_predictor(stored)
    model.inner.require_writer()
    return _TrainedCaptioner(f"vlrepro-captioner@{hash_value(stored.config)[:12]}", model)


def caption(
    source: Annotated[str, Argument(help="A folder of pictures.")],
    out: Annotated[Path, Option(metavar="TABLE", help="A .jsonl file to write, or to resume.")],
    model: Annotated[
        str,
        Option(metavar="NAME_OR_DIR", help="An image-text-to-text model, or a trained captioner."),
    ] = _DEFAULT_MODEL,
    prompt: Annotated[str | None, Option(help="What to ask. Default: a short caption.")] = None,
    set_: Annotated[
        list[str] | None,
        Option("--set", metavar="KEY=VALUE", help="Such as data.exclude=[masks/]. Repeatable."),
    ] = None,
    trust_code: TrustCode = False,
) -> None:
    """Write model-labelled captions for the pictures that have none. Run it again to resume."""
    trained = _load_trained(Path(model).expanduser(), prompt, trust_code)

    from vlrepro.data.captioning import write_captions
    from vlrepro.data.sources.recognise import local_path
    from vlrepro.engine.device import claim_device
    from vlrepro.pipeline.family import READING
    from vlrepro.pretrained.describer import Describer
    from vlrepro.pretrained.hub import find_pretrained
    from vlrepro.project.presets import changed_params, parse_change

    if out.suffix != ".jsonl" or out.is_dir():
        raise UserError(
            f"--out is {out}, but the table is JSON Lines. Name a file ending in .jsonl."
        )
    local_path(source, "The source")
    changes = [parse_change(text) for text in set_ or []]
    usable = [f"data.{key}" for key in (*READING, "background") if key != "source"]
    for key, _ in changes:
        if key not in usable:
            raise UserError(f"--set {key} has no effect here. Use one of {', '.join(usable)}.")
    changes.append(("data.source", source))
    data = changed_params(find_family(DEFAULT_FAMILY), None, changes).data

    def load() -> Any:
        return trained or Describer(find_pretrained(model, "--model"), prompt, claim_device())

    write_captions(data, out, load)
    say(f"Wrote {out}. Read it through, then: vlrepro init DIR --data {shlex.quote(str(out))}")
