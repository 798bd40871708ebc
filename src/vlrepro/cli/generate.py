from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from vlrepro.cli.dispatch import TrustCode
from vlrepro.cli.models import Checkpoint, Model, opened, stored_model
from vlrepro.errors import UserError
from vlrepro.io.textfiles import read_lines


def _numbers(text: str | None, flag: str) -> float | list[float] | None:
    if text is None:
        return None
    try:
        numbers = [float(part) for part in text.strip("[]").split(",")]
    except ValueError:
        raise UserError(f"{flag} is {text!r}. Give a number, or one per U-Net: 3,1.") from None
    return numbers if len(numbers) > 1 else numbers[0]


def generate(
    out: Annotated[Path, Option(metavar="DIR", help="For the PNGs and metadata.jsonl.")],
    texts: Annotated[list[str] | None, Argument(metavar="[PROMPT]...")] = None,
    prompts: Annotated[Path | None, Option(metavar="FILE", help="One prompt a line.")] = None,
    model: Model = Path("models"),
    checkpoint: Checkpoint = None,
    seed: Annotated[int, Option(help="Of each prompt's first image.")] = 0,
    count: Annotated[int, Option(help="Images for each prompt, with rising seeds.")] = 1,
    steps: Annotated[str | None, Option(metavar="N[,N]", help="One, or one per U-Net.")] = None,
    guidance: Annotated[str | None, Option(metavar="W[,W]", help="One, or one per U-Net.")] = None,
    sampler: Annotated[str | None, Option(help="dpmpp, ddim or ancestral.")] = None,
    width: Annotated[int | None, Option(help="In pixels, for a latent model.")] = None,
    height: Annotated[int | None, Option(help="Likewise.")] = None,
    negative: Annotated[
        str | None, Option(metavar="TEXT", help="What guidance steers away from.")
    ] = None,
    image: Annotated[Path | None, Option(metavar="FILE", help="A picture to start from.")] = None,
    strength: Annotated[float | None, Option(help="From 0, no change, to 1, drawn anew.")] = None,
    mask: Annotated[Path | None, Option(metavar="FILE", help="White is redrawn.")] = None,
    trust_code: TrustCode = False,
) -> None:
    """Draw prompts, by default with the settings that the model was scored with."""
    # First, since a pipe can be read only once.
    stored = stored_model(model, checkpoint, trust_code)
    placed = [(text, f"prompt {number}") for number, text in enumerate(texts or [], start=1)]
    if prompts is not None:
        placed += [(line, f"{prompts}, line {number}") for number, line in read_lines(prompts)]
    if not placed:
        raise UserError(
            f"{prompts} holds no prompt. Write one on each line."
            if prompts
            else 'Give a prompt, such as "red apple", or a file of them with --prompts.'
        )
    changes = {"steps": _numbers(steps, "--steps"), "guidance": _numbers(guidance, "--guidance")}

    folder, family = stored.folder, stored.config["family"]
    if family != "text-to-image":
        raise UserError(
            f"{folder} is of the {family} family, which draws no prompts. Use `vlrepro predict`."
        )

    from vlrepro.families.text_to_image.pictures import PictureFolder
    from vlrepro.families.text_to_image.prompting import PromptPredictor
    from vlrepro.families.text_to_image.requests import repeated_requests

    requests = repeated_requests(
        placed, seed, count, negative=negative, init_image=image, strength=strength, mask=mask
    )
    predictor = opened(stored)
    assert isinstance(predictor, PromptPredictor)
    samples = predictor._pipeline.sample(
        requests, sampler=sampler, width=width, height=height, **changes
    )
    pictures = PictureFolder(out)
    for sample in samples:
        print(pictures.add(sample.image, sample.recipe), flush=True)
