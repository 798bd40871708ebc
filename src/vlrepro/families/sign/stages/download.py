"""Fills `data/raw` with the generated signer, or videos' keypoints. Arrays stay where they lie."""

from vlrepro.data.generated import generated_folder
from vlrepro.families.sign.settings import GENERATED_SIGNER, Params
from vlrepro.families.sign.signer import CREDIT, Sentences, write_signer
from vlrepro.families.sign.sources import user_source
from vlrepro.families.sign.stages.link import source_links
from vlrepro.families.sign.videos import extract_all
from vlrepro.io.links import relink
from vlrepro.io.provenance import work_folder


def download(params: Params, said: Sentences | None = None) -> None:
    credit = CREDIT if params.data.source == GENERATED_SIGNER else None
    # An edit to a table does not rerun `link`, and may name clips in another folder.
    if arrays := source_links(params)["arrays"]:
        relink("arrays", arrays)
    with generated_folder(credit, "source", "arrays") as folder:
        if credit:
            write_signer(folder, params.signer, params.data.split_seed, said)
        elif source := user_source(params.data.source, params.data.encoding):
            videos = [entry.path for entry in source.clip_files() if entry.is_video and entry.path]
            if videos:
                extract_all(videos, work_folder() / "keypoints", folder)
