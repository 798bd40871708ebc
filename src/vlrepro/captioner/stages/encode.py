"""Parses every caption and encodes every image, once, and puts both tools in the model folder."""

from vlrepro.captioner.benchmarks.stored import VALIDATION, StoredSet
from vlrepro.captioner.encoded import write_encoded
from vlrepro.captioner.parser import Parser
from vlrepro.captioner.parser_download import KEY, find_parser
from vlrepro.captioner.reader import CaptionReader, pieces_of_captions
from vlrepro.captioner.settings import FAMILY, Params
from vlrepro.captioner.stages import BENCHMARKS, IMAGE_ENCODER, TEXT
from vlrepro.data.hub import find_pretrained
from vlrepro.data.image_encoder import ImageEncoder
from vlrepro.data.pieces import published_pieces
from vlrepro.data.prepared import PreparedSplit
from vlrepro.engine.device import claim_device, memory_advice
from vlrepro.errors import say
from vlrepro.params import read_params
from vlrepro.stages import ENCODED, PREPARED
from vlrepro.stopping import run_stage
from vlrepro.tracking.runs import track


def main() -> None:
    params = read_params(Params)
    data, text, settings = params.data, params.text, params.image_encoder
    advice = f"Lower image_encoder.batch_size (now {settings.batch_size}), or use a smaller model."
    with track(FAMILY, "encode", params, "image_encoder", "text") as run, memory_advice(advice):
        source = find_pretrained(settings.model, "params.yaml: image_encoder.model")
        encoder = ImageEncoder(source, data.image_size, claim_device(tf32=False))
        parser = Parser(find_parser(text.parser), KEY)
        parser.save(TEXT / "parser")
        if text.tokenizer:
            pieces = published_pieces(text.tokenizer)
        else:
            captions = PreparedSplit(PREPARED, "train").captions()
            pieces = pieces_of_captions(parser, captions, text.vocabulary)
        reader = CaptionReader(parser, pieces, text.max_pieces)
        reader.save(TEXT)
        framing = {"fit": data.fit, "background": data.background_rgb}
        encoder.save(IMAGE_ENCODER, settings.copy_weights, **framing)
        negatives = StoredSet(BENCHMARKS / VALIDATION)
        counts = write_encoded(PREPARED, negatives, ENCODED, reader, encoder, settings)
        if count := counts["too_long"]:
            say(f"{count} captions were cut to text.max_pieces, {text.max_pieces}.")
        run.log_metrics({"captions": counts})


if __name__ == "__main__":
    run_stage(main)
