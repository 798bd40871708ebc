"""Opens `data.source`. This family generates no data of its own."""

from vlrepro.data.rows import Source
from vlrepro.data.sources.recognise import open_source
from vlrepro.text_to_image.settings import Params


def open_data(params: Params) -> Source:
    return open_source(params.data)
