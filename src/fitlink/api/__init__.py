"""What Python programs call: linking, measuring and stack bounds."""
