"""Visual commonsense reasoning: answer a question about an image, then choose the rationale.

The two variants each have their own network, `encode` stage and training:

- `transformer/`: the default, one transformer over the text and the image's regions.
- `photos/`: for little data, a small matcher on frozen image and sentence encoders.

The files here are what both share:

- `stages.py`: the card, and the declarations of the shared stages.
- `settings.py`: the shared sections of `params.yaml`.
- `questions.py`: a question with its tags, and the checks of its fields.
- `sources.py`: a user's source, with its tables, images and boxes.
- `tables.py`: the columns of a plain table, as VCR's fields.
- `scenes.py`: the default data, questions about generated scenes.
- `splits.py`: the held-out splits of a source that lacks them.
- `data.py`: `download` and `preprocess`, and the dataset that training reads.
- `prepared.py`: reading and exporting `data/prepared`.
- `dataset.py`: the examples that `vlrepro.open_project` gives.
- `prompts.py`: batches of the networks' inputs.
- `task.py`: the loss, and the validation scores.
- `model.py`: a trained model's folder, and its logits.
- `evaluate.py`: the accuracies, and the leaderboard's file.
- `baselines.py`: the simple methods that a model is compared with.
- `figures.py`: the figure of questions and their choices' probabilities.
- `predictor.py`: what `vlrepro.load` returns.
- `page.py`: the page of `vlrepro demo`.
"""
