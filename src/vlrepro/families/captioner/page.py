"""The page on which a visitor's captions are ranked, and a writer's are written."""

from collections.abc import Iterator

import gradio as gr

from vlrepro.demo.model import EXAMPLES, DemoModel
from vlrepro.demo.widgets import content_of, examples, lines_of, on, picture_upload, render
from vlrepro.errors import UserError
from vlrepro.families.captioner.scenes import make_scene
from vlrepro.pipeline.predicting import Row

_MOST_CAPTIONS = 20
_RANKING = """{% for total, words in ranked %}
<b>{{ loop.index }}. Score: {{ total | round(1) + 0 }}</b>
<div class="words">{% for word, score in words %}
<span style="background: rgb(213 94 0 / {{ [-score / 12, 0.7] | min }})">{{ word }}
<small>{{ score | round(1) + 0 }}</small></span>{% endfor %}</div>{% endfor %}
<p class="note">Scores are log-probabilities. The darker a word, the more it surprises.</p>"""


def _generated(exhibit: DemoModel) -> Iterator[Row]:
    for number in range(EXAMPLES):
        scene, claims = make_scene(exhibit.default_params().scenes, 0, "test", number)
        yield {"image": scene.draw(), "captions": [str(claims[0])]}


def build(exhibit: DemoModel) -> None:
    def rank(upload: str | None, text: str) -> str:
        image, lines = content_of(upload), lines_of(text)
        if not 0 < len(lines) <= _MOST_CAPTIONS:
            raise UserError(f"Type from 1 to {_MOST_CAPTIONS} captions, one on each line.")
        scored = exhibit.model._word_scores({"image": image, "captions": lines})
        ranked = [(sum(score for _, score in words), words) for words in scored]
        return render(_RANKING, ranked=sorted(ranked, reverse=True))

    def write(upload: str | None, text: str) -> list[str]:
        lines = [exhibit.model.caption(content_of(upload)), *lines_of(text)][:_MOST_CAPTIONS]
        return [text := "\n".join(dict.fromkeys(lines)), rank(upload, text)]

    top = gr.Column()
    with gr.Row():
        with gr.Column():
            picture = picture_upload("Picture")
            captions = gr.Textbox(label="Captions", info="One on each line.", lines=3)
            button = gr.Button("Rank", variant="primary")
            writer = gr.Button("Write a caption", visible=exhibit.model._model.writes)
        with gr.Column():
            ranking = gr.HTML('<p class="note">Click an example, or give your own.</p>')
    rows = (held_out := exhibit.held_out()) or list(_generated(exhibit))
    texts = [" ".join(row["captions"][0].split()) for row in rows]
    shown = [
        [exhibit.example_picture(row["image"]), "\n".join([*texts[n:], *texts[:n]][:3])]
        for n, row in enumerate(rows)
    ]
    label = "Try a held-out picture" if held_out else "Try a generated scene"
    on([writer.click], write, [picture, captions], [captions, ranking])
    on(
        [button.click, examples(top, label, shown, [picture, captions])],
        rank,
        [picture, captions],
        [ranking],
    )
