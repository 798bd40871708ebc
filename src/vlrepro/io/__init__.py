"""Files, text, git, locks and progress."""
