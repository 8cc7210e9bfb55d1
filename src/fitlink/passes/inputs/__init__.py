"""Finding and reading the inputs, and choosing the definition of each name."""
