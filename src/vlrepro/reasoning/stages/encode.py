"""Stores the pieces and the image encoder and, if that is frozen, every region's features."""

from vlrepro.data.settings import SPLITS
from vlrepro.engine.device import claim_device, memory_advice
from vlrepro.engine.weights import WEIGHTS, save_network
from vlrepro.files import hash_file, seal, write_text
from vlrepro.params import read_params
from vlrepro.reasoning.encoding import new_tokenizer, write_features
from vlrepro.reasoning.model import IMAGE_ENCODER, TOKENIZER
from vlrepro.reasoning.prepared import QuestionSplit
from vlrepro.reasoning.pretrained import new_region_encoder
from vlrepro.reasoning.settings import FAMILY, Params
from vlrepro.stages import ENCODED, MODELS, PREPARED
from vlrepro.stopping import run_stage
from vlrepro.tracking.runs import track


def main() -> None:
    params, device = read_params(Params), claim_device(tf32=False)
    settings = params.image_encoder
    with track(FAMILY, "encode", params, "image_encoder", "text") as run:
        splits = {name: QuestionSplit(PREPARED, name) for name in SPLITS}
        tokenizer = new_tokenizer(params.text, splits["train"])
        write_text(MODELS / TOKENIZER, tokenizer.to_str())
        encoder, label = new_region_encoder(settings)
        config = {"architecture": settings.architecture, "weights": label, "width": encoder.width}
        save_network(MODELS / IMAGE_ENCODER, encoder, config)
        ENCODED.mkdir(parents=True, exist_ok=True)
        with memory_advice(f"Lower image_encoder.batch_size (now {settings.batch_size})."):
            for split in splits.values() if settings.frozen else []:
                write_features(ENCODED, split, encoder.to(device), settings.batch_size)
        seal(
            ENCODED,
            {
                "encoder": label,
                "sha256": hash_file(MODELS / IMAGE_ENCODER / WEIGHTS),
                "frozen": settings.frozen,
            },
        )
        run.log_metrics({"pieces": tokenizer.get_vocab_size()})


if __name__ == "__main__":
    run_stage(main)
