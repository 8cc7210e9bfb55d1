"""Intel's virtual ISA (vISA, once CISA) for GPU kernels: reading, writing, listing and linking.

model                 an object as plain records
reader, body, cursor  reading its header, the declarations of a body, and single fields
writer, listing       writing an object, and saying what is in one
symbols               the inputs of a link, and their global names
references, reach     what each body refers to, and what the chosen kernels reach
linker                the link
"""

from fitlink.visa.linker import Linked, link
from fitlink.visa.listing import Listing, list_contents
from fitlink.visa.reader import is_visa, read
from fitlink.visa.writer import write

__all__ = ["Linked", "Listing", "is_visa", "link", "list_contents", "read", "write"]
