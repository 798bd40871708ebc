"""From a source to training examples: reading, checking, splitting, resizing and encoding."""
