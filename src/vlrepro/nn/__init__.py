"""Layers and operations on tensors that several families use. They need only torch."""
