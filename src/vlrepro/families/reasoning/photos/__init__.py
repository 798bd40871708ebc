"""The reasoner for little data: a small matcher on frozen image and sentence encoders."""
