"""Intel's virtual ISA (vISA, once CISA) for GPU kernels: reading, writing, listing and linking."""

from fitlink.visa.linker import Linked, link
from fitlink.visa.listing import Listing, list_contents
from fitlink.visa.reader import is_visa, read
from fitlink.visa.writer import write

__all__ = ["Linked", "Listing", "is_visa", "link", "list_contents", "read", "write"]
