"""The ELF and ar file formats."""
