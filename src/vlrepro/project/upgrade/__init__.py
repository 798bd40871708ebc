"""`vlrepro upgrade`, which merges the installed vlrepro into a project. It starts in `merge.py`."""
