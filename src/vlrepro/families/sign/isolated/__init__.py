"""Isolated signs: each clip is one sign, which a convolutional network classifies.

Beside the usual files, `model.py` has the classifier's config, and loads the trained network.
"""
