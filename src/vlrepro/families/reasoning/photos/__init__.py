"""The reasoner for little data: a small matcher on frozen image and sentence encoders.

- `settings.py`: the keys of `params.yaml`.
- `data.py`: `encode`, which stores both encoders and their outputs for all the data.
- `prompts.py`: a question as image features, sentence vectors and word overlaps.
- `network.py`: the matcher.
- `task.py`: the shared loss, with a contrastive term.
- `train.py`: training.
- `predictor.py`: loading a trained model.
- `evaluate.py`, `figures.py`: the shared scores and figure, for that model.
"""
