"""Runs the frozen T5 over every caption, once, and puts it in the model folder."""

from vlrepro.data.encoded import write_encoded
from vlrepro.data.hub import find_pretrained
from vlrepro.data.prepared import PreparedSplit
from vlrepro.data.settings import SPLITS
from vlrepro.data.text_encoder import TextEncoder
from vlrepro.engine.device import claim_device
from vlrepro.errors import exit_on_error, say
from vlrepro.files import seal
from vlrepro.params import read_params
from vlrepro.progress import in_batches
from vlrepro.text_to_image.settings import FAMILY, Params
from vlrepro.text_to_image.stages import ENCODED, MODELS, PREPARED
from vlrepro.tracking.runs import track


def main() -> None:
    params = read_params(Params)
    settings = params.text_encoder
    source = find_pretrained(settings.model, "params.yaml: text_encoder.model")
    with track(FAMILY, "encode", params, "text_encoder") as run:
        encoder = TextEncoder(source, settings.max_tokens, claim_device())
        # Better to hear of it now than after training.
        prompts = params.generate.prompts
        encoder.require_fit(prompts, ["params.yaml: generate.prompts"] * len(prompts))
        cut = 0
        for split in SPLITS:
            captions = PreparedSplit(PREPARED, split).captions()
            batches = in_batches(captions, settings.batch_size, f"Encoding {split} captions")
            write_encoded(ENCODED, split, map(encoder.encode, batches))
            cut += sum(count > settings.max_tokens for count in encoder.count_tokens(captions))
        if cut:
            say(f"{cut} captions were cut to text_encoder.max_tokens, {settings.max_tokens}.")
        seal(ENCODED, {"encoder": source.label, "cut_captions": cut})
        encoder.save(MODELS / "text_encoder", settings.copy_weights)
        run.log_metrics({"cut_captions": cut})


if __name__ == "__main__":
    with exit_on_error():
        main()
