"""Layers that several families use. They need only torch."""
