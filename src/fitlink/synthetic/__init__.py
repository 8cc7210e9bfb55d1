"""The sections that the linker makes itself."""
