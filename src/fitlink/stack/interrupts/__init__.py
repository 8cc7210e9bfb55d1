"""What may run on top of the main stack, and how much of it at once."""
