"""A decoder that scores a caption word by word along its parse tree (Parascandolo et al. 2025).

Beside the files that every family has:

- `parser.py` finds and runs spaCy's dependency parser.
- `reader.py` turns a caption into a tree of tokens, with the parser and a tokenizer.
- `trees.py` reorders such trees, and packs them into the decoder's input.
- `model.py` loads a trained model and scores captions, for the stages and the predictor.
- `beam_search.py` writes captions.
- `scenes.py` generates the default data.
- `benchmarks/` reads, stores and scores sets of true and false captions, such as SugarCrepe.
- `comparisons.py` is the stage that makes false captions by rule, and runs the baselines.
"""
