"""Exports every image's code under the final weights, and fits the sampler and the attributes."""

from typing import Any

from vlrepro.data.prepared import PreparedSplit
from vlrepro.engine.device import claim_device
from vlrepro.engine.weights import WEIGHTS, save_network
from vlrepro.families.autoencoder.attributes import common_attributes, most_telling_first
from vlrepro.families.autoencoder.clusters import Clusters
from vlrepro.families.autoencoder.codes import export_codes
from vlrepro.families.autoencoder.coding import CLUSTERS, LATENTS, NETWORK, Coder, load_network
from vlrepro.families.autoencoder.contrasts import matched_means
from vlrepro.families.autoencoder.latents import new_latents
from vlrepro.families.autoencoder.settings import Params
from vlrepro.families.autoencoder.stages import CODES
from vlrepro.io.files import hash_file
from vlrepro.io.layout import MODELS, PREPARED, RAW
from vlrepro.pipeline.reports import rounded


def fit_codes(params: Params) -> dict[str, Any]:
    coder = Coder(load_network(MODELS / NETWORK, claim_device()))
    codes = export_codes(coder, RAW, PREPARED, CODES)
    labels = PreparedSplit(PREPARED, "train").captions_by_image()
    attributes = most_telling_first(common_attributes(labels, params.attributes), codes.numpy())
    latents = new_latents(coder.settings, len(attributes))
    figures = rounded(latents.fit(codes))
    if params.attributes.contrast:
        for number, means in enumerate(matched_means(codes, list(attributes.values()))):
            latents.fit_attribute(number, *means)
    else:
        for number, images in enumerate(attributes.values()):
            latents.fit_attribute(number, codes[images].float().mean(0))
    config = {
        "network": hash_file(MODELS / NETWORK / WEIGHTS),
        "fit": figures,
        "threshold": params.attributes.threshold,
        "temperature": params.sampler.temperature,
        "sharpness": params.sampler.sharpness,
        "attributes": [[name, len(images)] for name, images in attributes.items()],
    }
    save_network(MODELS / LATENTS, latents, config)
    clusters = Clusters(coder.settings, params.sampler.clusters)
    clusters.fit(codes)
    save_network(MODELS / CLUSTERS, clusters, {"count": params.sampler.clusters})
    return {**figures, "attributes": len(attributes)}
