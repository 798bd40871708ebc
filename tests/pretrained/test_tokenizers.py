import shutil

import pytest
from transformers import AutoConfig

from support import CPU
from vlrepro.errors import UserError
from vlrepro.pretrained.features import Clip
from vlrepro.pretrained.frozen import load_tokenizer
from vlrepro.pretrained.hub import Pretrained


@pytest.mark.parametrize("kind", ["t5", "mt5", "clip", "bert", "gpt2", "bart", "mbart", "marian"])
def test_a_model_saved_without_its_tokenizer_is_refused(tmp_path, kind):
    AutoConfig.for_model(kind).save_pretrained(tmp_path)
    with pytest.raises(UserError, match=r"the\.key: .* cannot be loaded"):
        load_tokenizer(Pretrained(tmp_path, None), "the.key")


def test_clip_does_not_score_captions_that_it_cannot_read(tmp_path, tiny_clip):
    folder = shutil.copytree(tiny_clip, tmp_path / "c", ignore=shutil.ignore_patterns("tokenizer*"))
    with pytest.raises(UserError, match="its tokenizer files are missing"):
        Clip(str(folder), "key", CPU)
