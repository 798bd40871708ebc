"""Sources, images, shards and frozen encoders."""
