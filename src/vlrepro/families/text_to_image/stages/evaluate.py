"""Scores the cascade."""

from dataclasses import asdict

from vlrepro.data.encoded import Encodings, Pairs, check_encoded
from vlrepro.engine.device import claim_device
from vlrepro.engine.sharing import everywhere
from vlrepro.families.text_to_image.cascade_evaluation import CascadeEvaluation
from vlrepro.families.text_to_image.cascade_model import Cascade
from vlrepro.families.text_to_image.scoring import score_model
from vlrepro.families.text_to_image.settings import Params
from vlrepro.families.text_to_image.stages import TEXT_ENCODER
from vlrepro.io.layout import ENCODED, MODELS, PREPARED
from vlrepro.pipeline.evaluating import SaveConfig, Scores
from vlrepro.pretrained.text_encoders import LIMIT


def evaluate(params: Params, save_config: SaveConfig) -> Scores:
    check_encoded(ENCODED, params.data.max_cut_share, LIMIT)
    device, split = claim_device(), params.evaluate.split
    cascade = everywhere(Cascade.load, MODELS, [*params.cascade], device)
    encodings = Encodings(ENCODED, TEXT_ENCODER, device)
    train, held_out = Pairs(PREPARED, encodings, "train"), Pairs(PREPARED, encodings, split)
    sampling, credit = asdict(params.sampling), train.prepared.credit
    framing = {"fit": params.data.fit, "background": params.data.background}
    save_config(
        {
            "unets": [*params.cascade],
            "sampling": sampling,
            "framing": framing,
            "data_credit": credit,
        }
    )
    evaluation = CascadeEvaluation(params, cascade, train, held_out)
    return score_model(evaluation, device, params)
