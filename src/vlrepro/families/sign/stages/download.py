"""Films the generated signer into `data/raw`. Your own files are read where they lie."""

from vlrepro.data.generated import generated_folder
from vlrepro.families.sign.settings import GENERATED_SIGNER, Params
from vlrepro.families.sign.signer import CREDIT, write_signer


def download(params: Params) -> None:
    credit = CREDIT if params.data.source == GENERATED_SIGNER else None
    with generated_folder(credit, "source", "arrays") as folder:
        if credit:
            write_signer(folder, params.signer, params.data.split_seed)
