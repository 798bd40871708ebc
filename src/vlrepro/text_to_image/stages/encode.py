"""Runs the frozen T5 over every caption, once, and puts it in the model folder."""

from pathlib import Path

from vlrepro.data.encoded import write_encoded
from vlrepro.data.hub import find_pretrained
from vlrepro.data.text_encoder import TextEncoder
from vlrepro.engine.device import claim_device, memory_advice
from vlrepro.errors import UserError, say
from vlrepro.params import read_params
from vlrepro.stages import ENCODED, PREPARED
from vlrepro.stopping import run_stage
from vlrepro.text_to_image.settings import FAMILY, Params
from vlrepro.text_to_image.stages import TEXT_ENCODER
from vlrepro.tracking.runs import track


def _check_later_stages(params: Params, encoder: TextEncoder) -> None:
    """Better to hear of these now than after training. They do not change this stage's outputs."""
    place = "params.yaml: generate.prompts"
    encoder.check_prompts((prompt, place) for prompt in params.generate.prompts)
    for key in ("dinov2", "clip"):
        if reference := getattr(params.evaluate, key):
            find_pretrained(reference, f"params.yaml: evaluate.{key}")
    if (weights := params.evaluate.inception_weights) and not Path(weights).expanduser().is_file():
        raise UserError(f"params.yaml: evaluate.inception_weights is {weights}, which is no file.")


def main() -> None:
    params = read_params(Params)
    settings = params.text_encoder
    source = find_pretrained(settings.model, "params.yaml: text_encoder.model")
    advice = f"Lower text_encoder.batch_size (now {settings.batch_size}), or use a smaller model."
    with track(FAMILY, "encode", params, "text_encoder") as run, memory_advice(advice):
        encoder = TextEncoder(source, settings.max_pieces, claim_device())
        _check_later_stages(params, encoder)
        losses = write_encoded(PREPARED, ENCODED, encoder, settings)
        if count := losses["too_long"]:
            say(f"{count} captions were cut to text_encoder.max_pieces, {settings.max_pieces}.")
        if count := losses["unknown_characters"]:
            say(
                f"{count} captions have characters that this encoder cannot read. "
                "If they matter, choose a multilingual one, such as google/mt5-small."
            )
        encoder.save(TEXT_ENCODER, settings.copy_weights)
        run.log_metrics({"captions": losses})


if __name__ == "__main__":
    run_stage(main)
