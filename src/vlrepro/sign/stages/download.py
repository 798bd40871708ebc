"""Films the generated signer into `data/raw`. Your own files are read where they lie."""

from vlrepro.data.generated import generated_folder
from vlrepro.params import read_params
from vlrepro.sign.settings import FAMILY, GENERATED_SIGNER, Params
from vlrepro.sign.signer import CREDIT, write_signer
from vlrepro.stopping import run_stage
from vlrepro.tracking.runs import track


def main() -> None:
    params = read_params(Params)
    credit = CREDIT if params.data.source == GENERATED_SIGNER else None
    with track(FAMILY, "download", params, "data", "signer"), generated_folder(credit) as folder:
        if credit:
            write_signer(folder, params.signer, params.data.split_seed)


if __name__ == "__main__":
    run_stage(main)
