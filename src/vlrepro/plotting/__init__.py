"""Training curves and contact sheets."""
