"""The default reasoner: one transformer over the text and the image's regions.

Its loss is the shared one, in `../task.py`.

- `settings.py`: the keys of `params.yaml`.
- `data.py`: `encode`, which stores the tokenizer, the image encoder and the regions' features.
- `prompts.py`: a question as sequences of tokens, and regions.
- `network.py`: the transformer, and the ResNet that encodes a region.
- `train.py`: training, from random weights or from BERT's.
- `predictor.py`: loading a trained model.
- `evaluate.py`, `figures.py`: the shared scores and figure, for that model.
"""
