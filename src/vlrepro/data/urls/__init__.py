"""Downloading images from lists of URLs, of which many are dead."""
