import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from vlrepro.cli.dispatch import TrustCode
from vlrepro.cli.models import opened, stored_model
from vlrepro.errors import UserError, say
from vlrepro.families.registry import DEFAULT_FAMILY, find_family
from vlrepro.io.files import hash_value

MODEL = "HuggingFaceTB/SmolVLM-500M-Instruct@753c1752602b5e739af7a7fa6947a635051897a3"


@dataclass
class _Trained:
    label: str
    model: Any

    def __call__(self, image: object) -> str:
        return self.model.caption(image)


def _trained_captioner(path: Path, prompt: str | None, trust_code: bool) -> _Trained | None:
    """None if `path` is no project, model or checkpoint of vlrepro's."""
    config = path / "config.json"
    is_model = config.is_file() and b'"format_version"' in config.read_bytes()
    if not (is_model or path.is_file() or (path / "dvc.yaml").is_file()):
        return None
    stored = stored_model(path, None, trust_code)
    if (family := stored.config["family"]) != "captioner":
        raise UserError(f"--model {path} is of the {family} family. Name a captioner.")
    if prompt:
        raise UserError(f"--model {path} takes no prompt. Leave out --prompt.")
    model: Any = opened(stored)
    model._require_writer()
    return _Trained(f"vlrepro-captioner@{hash_value(stored.config)[:12]}", model)


def caption(
    source: Annotated[str, Argument(help="A folder of pictures.")],
    out: Annotated[Path, Option(metavar="TABLE", help="A .jsonl file to write, or to go on with.")],
    model: Annotated[
        str,
        Option(metavar="NAME_OR_DIR", help="An image-text-to-text model, or a trained captioner."),
    ] = MODEL,
    prompt: Annotated[str | None, Option(help="What to ask. Default: a short caption.")] = None,
    set_: Annotated[
        list[str] | None,
        Option("--set", metavar="KEY=VALUE", help="Such as data.exclude=[masks/]. Repeatable."),
    ] = None,
    trust_code: TrustCode = False,
) -> None:
    """Write model-labelled captions for the pictures that have none. Run it again to resume."""
    trained = _trained_captioner(Path(model).expanduser(), prompt, trust_code)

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
    changes = [*map(parse_change, set_ or [])]
    usable = [f"data.{key}" for key in (*READING, "background") if key != "source"]
    if other := [key for key, _ in changes if key not in usable]:
        raise UserError(f"--set {other[0]} has no effect here. Use one of {', '.join(usable)}.")
    changes.append(("data.source", source))
    data = changed_params(find_family(DEFAULT_FAMILY), None, changes).data

    def load() -> Any:
        return trained or Describer(find_pretrained(model, "--model"), prompt, claim_device())

    write_captions(data, out, load)
    say(f"Wrote {out}. Read it through, then: vlrepro init DIR --data {shlex.quote(str(out))}")
