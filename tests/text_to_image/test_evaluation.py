from types import SimpleNamespace

import numpy as np

from support import Pictures, new_unet, sampling, unet_config
from vlrepro.families.text_to_image.cascade.evaluate import CascadeImageSets
from vlrepro.families.text_to_image.cascade.predictor import Cascade


class Split(Pictures):
    """Equal captions have equal vectors."""

    def __init__(self, captions):
        super().__init__(np.zeros((len(captions), 8, 8, 3)))
        rows = np.arange(len(captions))
        self.prepared = SimpleNamespace(
            captions=lambda: captions, image_of_caption=lambda: rows, first_caption=rows
        )
        self.encoded = SimpleNamespace(take=lambda at: (self.text[0 * at], self.mask[at]))


def samples(*captions):
    settings = SimpleNamespace(prompts=2, images=9, batch_size=1)
    params = SimpleNamespace(seed=0, scored_size=8, evaluate=settings, sampling=sampling(steps=2))
    cascade = Cascade({"base": unet_config()}, {"base": new_unet(unet_config(), scrambled=True)})
    split = Split(captions)
    drawn = CascadeImageSets(params, cascade, split, split).samples(range(len(captions)))
    return [picture.tobytes() for picture in drawn]


def test_equal_captions_get_different_pictures_whatever_else_is_held_out():
    shirts = samples("a shirt", "a shirt", "a shirt")
    assert len(set(shirts)) == 3
    assert samples("a bag", "a shirt", "a bag", "a shirt")[1::2] == shirts[:2]
