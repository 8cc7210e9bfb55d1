"""The symbols that the linker defines, the entry point, and what is exported."""
