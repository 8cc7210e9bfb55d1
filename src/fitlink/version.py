"""The release number, and the banner that build tools parse."""

VERSION = "0.1.0"

# libtool needs the "v", and Zephyr and Meson look for GNU ld's name and number.
BANNER = f"fitlink v{VERSION} (compatible with GNU ld version 2.40)"
__version__ = VERSION
