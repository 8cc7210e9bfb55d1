"""Writing the output: its headers, its sections' bytes, and the files beside it."""
