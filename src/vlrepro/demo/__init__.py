"""What the families' pages share. Only `vlrepro demo` imports it, and so gradio."""

AFFECTS_RESULTS = False
