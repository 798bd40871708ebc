"""A sheet of samples during training, for MLflow."""

import numpy as np
from PIL import Image
from torch import Tensor, nn

from vlrepro.families.text_to_image.latent.latents import LatentPairs
from vlrepro.families.text_to_image.latent.sampling import sample
from vlrepro.families.text_to_image.latent.settings import PreviewSettings, SamplingSettings
from vlrepro.plotting.figures import Tile, contact_sheet
from vlrepro.pretrained.vae import Vae

AFFECTS_RESULTS = False


def draw_preview(
    settings: PreviewSettings, pairs: LatentPairs, vae: Vae, empty: Tensor, model: nn.Module
) -> Image.Image:
    """From the fullest bucket, with the same noise each time. One at a time, to spare memory."""
    rows = np.flatnonzero(pairs.buckets == np.bincount(pairs.buckets).argmax())
    sampling, cards = SamplingSettings("dpmpp", settings.steps, settings.guidance), []
    for row in rows[np.unique(np.linspace(0, len(rows) - 1, settings.count).astype(np.int64))]:
        caption, shape = pairs.prepared.first_caption[[row]], pairs.shapes[row].tolist()
        drawn = sample(model, pairs.encoded.take(caption), empty, [int(row)], shape, sampling)
        columns = {"sample": drawn, "reconstruction": pairs.moments([row]).chunk(2, dim=1)[0]}
        pictures = [(name, vae.decode(latents)[0]) for name, latents in columns.items()]
        cards.append(Tile(pairs.prepared.caption(caption[0]), pictures))
    return contact_sheet(cards, f"{settings.steps} steps, guidance {settings.guidance:g}.")
