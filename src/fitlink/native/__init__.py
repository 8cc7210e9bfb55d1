"""What compiled modules stand on: C types, memory, byte access and threads."""
