"""Encodes the captions with the frozen T5."""

from functools import partial
from typing import Any

from vlrepro.families.text_to_image.caption_encoding import encode_captions
from vlrepro.families.text_to_image.settings import Params
from vlrepro.families.text_to_image.stages.early_checks import check_later_stages
from vlrepro.io.layout import ENCODED
from vlrepro.pretrained.text_encoders import TextEncoder


def encode(params: Params) -> dict[str, Any]:
    check = partial(check_later_stages, params)
    return {"captions": encode_captions(TextEncoder, params.text_encoder, ENCODED, check)}
