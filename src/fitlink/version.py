"""The release number, and the lines that build tools parse."""

VERSION = "0.2.0"

# Linux and GHC want GNU ld's name first, and CMake and Zephyr one pair of brackets after it. Linux
# and glibc take the last number for GNU ld's and Meson the first, so ours has a line of its own.
LINKER_LINE = "GNU ld (compatible; this is fitlink) 2.40"
# Without the "v", a pattern for an ancient GNU ld would match.
BANNER = f"fitlink v{VERSION}"
__version__ = VERSION
