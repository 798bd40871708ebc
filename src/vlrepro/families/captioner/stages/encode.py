"""Parses every caption and encodes every image, once, and puts both tools in the model folder."""

from functools import partial
from typing import Any

from vlrepro.data.encoded import check_before_encoding
from vlrepro.data.prepared import PreparedSplit
from vlrepro.engine.device import claim_device, memory_advice
from vlrepro.engine.sharing import everywhere
from vlrepro.errors import say
from vlrepro.families.captioner.benchmarks.stored import VALIDATION, StoredSet
from vlrepro.families.captioner.encoded import write_encoded
from vlrepro.families.captioner.parser import load_parser
from vlrepro.families.captioner.parser_download import KEY, find_parser
from vlrepro.families.captioner.reader import LIMIT, CaptionReader, caption_tokenizer, clipped
from vlrepro.families.captioner.settings import Params
from vlrepro.families.captioner.stages import BENCHMARKS, IMAGE_ENCODER, TEXT
from vlrepro.io.layout import ENCODED, PREPARED
from vlrepro.pretrained.hub import find_pretrained
from vlrepro.pretrained.image_encoders import ImageEncoder
from vlrepro.pretrained.tokenization import pretrained_tokenizer


def encode(params: Params) -> dict[str, Any]:
    data, text, settings = params.data, params.text, params.image_encoder
    advice = f"Lower image_encoder.batch_size (now {settings.batch_size}), or use a smaller model."
    with memory_advice(advice):
        source = find_pretrained(settings.model, "params.yaml: image_encoder.model")
        encoder = everywhere(
            ImageEncoder, source, data.image_size, claim_device(), precision=settings.precision
        )
        parser = load_parser(find_parser(text.parser), KEY)
        parser.save(TEXT / "parser")
        if text.tokenizer:
            tokenizer = pretrained_tokenizer(text.tokenizer)
        else:
            captions = PreparedSplit(PREPARED, "train").captions()
            tokenizer = caption_tokenizer(
                parser, (clipped(one, text.max_pieces) for one in captions), text.vocabulary
            )
        reader = CaptionReader(parser, tokenizer, text.max_pieces)
        reader.save(TEXT)
        framing = {"fit": data.fit, "background": data.background_rgb}
        encoder.save(IMAGE_ENCODER, settings.copy_weights, **framing)
        negatives = StoredSet(BENCHMARKS / VALIDATION)
        check = partial(check_before_encoding, params, LIMIT)
        counts = write_encoded(PREPARED, negatives, ENCODED, reader, encoder, settings, check)
        if count := counts["too_long"]:
            say(f"{count} captions were cut to text.max_pieces, {text.max_pieces}.")
    return {"captions": counts}
