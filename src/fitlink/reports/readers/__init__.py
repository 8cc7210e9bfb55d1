"""Where a report comes from: a link, a linked file, or another linker's map."""
