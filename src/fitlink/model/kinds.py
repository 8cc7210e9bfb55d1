"""The linker's own enumerations. They are declared, with their meanings, in kinds.pxd."""
