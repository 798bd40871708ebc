"""Exports every image's code under the final weights, and fits the sampler and the attributes."""

from vlrepro.autoencoder.attributes import common_attributes
from vlrepro.autoencoder.clusters import Clusters
from vlrepro.autoencoder.codes import export_codes
from vlrepro.autoencoder.coding import CLUSTERS, LATENTS, NETWORK, Coder, load_network
from vlrepro.autoencoder.contrasts import matched_means
from vlrepro.autoencoder.latents import new_latents
from vlrepro.autoencoder.settings import FAMILY, Params
from vlrepro.autoencoder.stages import CODES
from vlrepro.data.prepared import PreparedSplit
from vlrepro.engine.device import claim_device
from vlrepro.engine.weights import WEIGHTS, save_network
from vlrepro.files import hash_file
from vlrepro.params import read_params
from vlrepro.reports import rounded
from vlrepro.stages import MODELS, PREPARED, RAW
from vlrepro.stopping import run_stage
from vlrepro.tracking.runs import track


def main() -> None:
    params = read_params(Params)
    with track(FAMILY, "codes", params, "sampler", "attributes") as run:
        coder = Coder(load_network(MODELS / NETWORK, claim_device(tf32=False)))
        codes = export_codes(coder, RAW, PREPARED, CODES)
        labels = PreparedSplit(PREPARED, "train").captions_by_image()
        attributes = common_attributes(labels, params.attributes)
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
            "attributes": [[name, len(images)] for name, images in attributes.items()],
        }
        save_network(MODELS / LATENTS, latents, config)
        clusters = Clusters(coder.settings, params.sampler.clusters)
        clusters.fit(codes)
        save_network(MODELS / CLUSTERS, clusters, {"count": params.sampler.clusters})
        run.log_metrics({**figures, "attributes": len(attributes)})


if __name__ == "__main__":
    run_stage(main)
