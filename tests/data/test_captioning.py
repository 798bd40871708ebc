"""`vlrepro caption`, and what `init` takes from a user's captions."""

import json
import re
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import transformers
from PIL import Image
from ruamel.yaml import YAML

from sources import Collected, settings, write
from support import CPU, run, the_error
from vlrepro.data.captioning import write_captions
from vlrepro.errors import UserError
from vlrepro.pretrained.describer import Describer, complete_sentences
from vlrepro.pretrained.hub import find_pretrained

FILES = {"train/a.png": 1, "train/a.txt": "mine", "train/b.png": 2, "test/c.png": 3, "d.png": "bad"}
SMALL = {
    "hidden_size": 16,
    "intermediate_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
}


class Greys:
    label = "lab/greys@1"

    def __init__(self, stop_at=None):
        self.seen, self.stop_at = [], stop_at

    def __call__(self, image):
        if (grey := image.getpixel((0, 0))[0]) == self.stop_at:
            raise KeyboardInterrupt
        self.seen.append(grey)
        return f"grey {grey}"


@pytest.mark.parametrize("name", ["pictures/metadata.jsonl", "elsewhere/t.jsonl"])
def test_it_resumes_keeps_peoples_captions_and_marks_its_own(tmp_path, capsys, name):
    folder, table = write(tmp_path / "pictures", FILES), tmp_path / name
    before, data = {n: (folder / n).read_bytes() for n in FILES}, settings(source=str(folder))
    with pytest.raises(KeyboardInterrupt):
        write_captions(data, table, lambda: Greys(stop_at=2))
    table.write_bytes(table.read_bytes().rstrip())  # as an editor may leave it
    second = Greys()
    write_captions(data, table, lambda: second)
    assert second.seen == [2]
    assert "'d.png' gets no caption: not an image" in capsys.readouterr().err
    result = Collected(table)
    assert result.captions == {1: ["mine"], 2: ["grey 2"], 3: ["grey 3"]}
    assert result.splits == {1: "train", 2: "train", 3: "test"}
    assert "2 rows are model-labelled, by lab/greys@1" in result.manifest["credit"]
    assert {n: (folder / n).read_bytes() for n in FILES} == before


def test_two_runs_at_once_write_each_row_once_also_after_a_torn_one(tmp_path):
    def load():
        time.sleep(0.2)  # by when the other run would have found the same pictures to do
        return Greys()

    folder, table = write(tmp_path / "pictures", {"a.png": 1, "b.png": 2}), tmp_path / "t.jsonl"
    table.write_text('{"file_name": "pictures/a.png", "capt')
    with ThreadPoolExecutor() as pool:
        list(pool.map(write_captions, [settings(source=str(folder))] * 2, [table] * 2, [load] * 2))
    rows = map(json.loads, table.read_text().splitlines())
    assert [row["caption"] for row in rows] == ["grey 1", "grey 2"]


def test_a_caption_that_is_written_later_is_pointed_out(tmp_path, capsys):
    folder, table = write(tmp_path / "pictures", {"a.png": 1}), tmp_path / "t.jsonl"
    write_captions(data := settings(source=str(folder)), table, Greys)
    write(folder, {"a.txt": "mine"})
    write_captions(data, table, Greys)
    assert re.search("pictures/a.png.*delete their lines", capsys.readouterr().err)
    table.write_text("")
    write_captions(data, table, Greys)
    assert Collected(table).captions == {1: ["mine"]}


def test_a_row_that_is_rejected_keeps_its_caption(tmp_path):
    rows = "image,caption,split\na.png,one,train\nb.png,two,spare"
    folder = write(tmp_path / "pictures", {"a.png": 1, "b.png": 2, "metadata.csv": rows})
    write_captions(settings(source=str(folder)), tmp_path / "t.jsonl", Greys)
    assert Collected(tmp_path / "t.jsonl").captions == {1: ["one"], 2: ["two"]}


def test_a_users_table_is_never_written_to(tmp_path):
    content = '{"file_name": "a.png", "caption": "mine"}\n'
    write(tmp_path, {"a.png": 1, "b.png": 2, "metadata.jsonl": content})
    with pytest.raises(UserError, match="`caption` did not write it"):
        write_captions(settings(source=str(tmp_path)), tmp_path / "metadata.jsonl", Greys)
    assert (tmp_path / "metadata.jsonl").read_text() == content


def test_a_cut_answer_ends_with_its_last_sentence():
    assert complete_sentences("A 2.5 m wall. A cat. And a") == "A 2.5 m wall. A cat."
    assert complete_sentences("a cat and a") == "a cat and a"


def tiny_model(folder, kind):
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "<image>", "ask", *"abcdefgh"]
    tokenizer = transformers.BertTokenizer({word: at for at, word in enumerate(words)})
    tokenizer.add_special_tokens({"additional_special_tokens": ["<image>"]})
    images = transformers.BlipImageProcessor(size={"height": 8, "width": 8})
    parts = {
        "vision_config": {**SMALL, "image_size": 8, "patch_size": 4},
        "text_config": {**SMALL, "vocab_size": len(words), "bos_token_id": 2, "pad_token_id": 0},
    }
    torch.manual_seed(0)
    if kind == "chat":
        model = transformers.LlavaForConditionalGeneration(
            transformers.LlavaConfig(**parts, image_token_index=5, vision_feature_layer=-1)
        )
        processor = transformers.LlavaProcessor(images, tokenizer, 4, chat_template="<image> ask")
    else:
        model = transformers.BlipForConditionalGeneration(transformers.BlipConfig(**parts))
        processor = transformers.BlipProcessor(images, tokenizer)
    with torch.no_grad():  # so that it says only letters
        head = model.get_output_embeddings() or model.text_decoder.get_output_embeddings()
        head.weight[:7] = 0
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return folder


@pytest.mark.parametrize("kind", ["chat", "plain"])
def test_a_caption_is_the_answer_alone(tmp_path, kind):
    describer = Describer(find_pretrained(str(tiny_model(tmp_path / "m", kind)), ""), None, CPU)
    caption = describer(Image.new("RGB", (9, 5), "red"))
    assert re.fullmatch("[a-h]( [a-h])*", caption)
    assert describer.label == "m"


@pytest.mark.slow
def test_from_pictures_to_a_project_with_its_own_prompts(tmp_path, tiny_t5):
    write(tmp_path / "pictures", {"a.png": 1, "b.png": 2, "b.txt": "long " * 40})
    options = "caption", "pictures", "--out", "t.jsonl", "--model"
    error = the_error(run(tmp_path, "vlrepro", *options, tiny_t5, check=False))
    assert "--model: the model in" in error
    limited = run(tmp_path, "vlrepro", *options, tiny_t5, "--set", "data.limit=1", check=False)
    assert "data.limit has no effect" in the_error(limited)
    run(tmp_path, "vlrepro", *options, tiny_model(tmp_path / "m", "chat"))
    rows = list(map(json.loads, (tmp_path / "t.jsonl").read_text().splitlines()))
    assert [row["labelled_by"] for row in rows] == ["m", None]
    said = run(tmp_path, "vlrepro", "init", "project", "--data", "t.jsonl").stderr
    assert "With 2 pictures, expect" in said
    prompts = YAML(typ="safe").load(tmp_path / "project/params.yaml")["generate"]["prompts"]
    assert len(prompts) == 2
    assert ("long " * 12).strip() in prompts
