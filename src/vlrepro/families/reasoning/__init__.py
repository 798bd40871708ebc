"""Visual commonsense reasoning: answer a question about an image, then pick the reason."""
