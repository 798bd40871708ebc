"""Checks the clips and fills their gaps, into `data/prepared`."""

from vlrepro.data.generated import GENERATED, generated_credit
from vlrepro.errors import say
from vlrepro.params import read_params
from vlrepro.sign.preparation import prepare
from vlrepro.sign.settings import FAMILY, Params
from vlrepro.sign.sources import generated_source, own_source
from vlrepro.stages import PREPARED
from vlrepro.stopping import run_stage
from vlrepro.tracking.runs import track


def main() -> None:
    params = read_params(Params)
    with track(FAMILY, "preprocess", params, "data") as run:
        source = own_source(params.data.source) or generated_source(GENERATED)
        counts = prepare(source, PREPARED, params.data, generated_credit())
        say("Clips: " + ", ".join(f"{own['clips']} {s}" for s, own in counts.items()) + ".")
        run.log_metrics(counts)


if __name__ == "__main__":
    run_stage(main)
