"""What a link or a linked file is made of: one model, its sources, and the ways to show it."""
