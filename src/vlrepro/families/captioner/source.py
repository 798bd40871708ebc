"""Opens `data.source`: this family's generated scenes, or anything that the common reader takes."""

from vlrepro.data.rows import Source
from vlrepro.data.settings import SCENES
from vlrepro.data.sources.recognise import open_source
from vlrepro.families.captioner.scenes import read_scenes
from vlrepro.families.captioner.settings import Params


def open_data(params: Params) -> Source:
    if params.data.source == SCENES:
        return read_scenes(params.scenes, params.data.split_seed)
    return open_source(params.data)
