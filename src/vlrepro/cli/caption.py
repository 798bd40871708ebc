import shlex
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from vlrepro.errors import UserError, say
from vlrepro.families.registry import DEFAULT_FAMILY, find_family

MODEL = "HuggingFaceTB/SmolVLM-500M-Instruct@753c1752602b5e739af7a7fa6947a635051897a3"


def caption(
    source: Annotated[str, Argument(help="A folder of pictures.")],
    out: Annotated[Path, Option(metavar="TABLE", help="A .jsonl file to write, or to go on with.")],
    model: Annotated[
        str, Option(metavar="NAME_OR_DIR", help="One of transformers' image-text-to-text models.")
    ] = MODEL,
    prompt: Annotated[str | None, Option(help="What to ask. Default: a short caption.")] = None,
    set_: Annotated[
        list[str] | None,
        Option("--set", metavar="KEY=VALUE", help="Such as data.exclude=[masks/]. Repeatable."),
    ] = None,
) -> None:
    """Write model-labelled captions for the pictures that have none. Run it again to resume."""
    from vlrepro.data.captioning import write_captions
    from vlrepro.data.describer import Describer
    from vlrepro.data.hub import find_pretrained
    from vlrepro.data.sources.recognise import local_path
    from vlrepro.engine.device import claim_device
    from vlrepro.pipeline.family import READING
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

    def load() -> Describer:
        return Describer(find_pretrained(model, "--model"), prompt, claim_device())

    write_captions(data, out, load)
    say(f"Wrote {out}. Read it through, then: vlrepro init DIR --data {shlex.quote(str(out))}")
