"""Continuous signing: recognises a sentence's glosses and translates it, after Guan et al. 2025.

The paper calls its recogniser MSKA, for multi-stream keypoint attention. Beside the usual files:

- `ctc.py` has the CTC loss, the beam search and the alignment.
- `decoding.py` has the n-gram model of glosses, and the decoder that validation data chooses.
- `translator.py` is the second network, and `text_model.py` its encoder-decoder and vocabulary.
- `model.py` has the recogniser's config, and loads the trained networks.
"""
