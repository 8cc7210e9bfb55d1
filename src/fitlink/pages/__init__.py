"""The size report and the picture of a placement, each as one HTML file that needs no network.

A page is fixed text plus one block of JSON, from which its script makes only text nodes. So no name
is ever markup, and the policy in its head lets no other script run. The script is these files, one
after another:

    elements        making elements, and writing numbers
    explorer        what both pages are made of: warnings, memories, and a picture, list and panel
    layout_chart    a memory's buffers by address and time
    layout          a placement: its banks, conflicts and buffers
    placement_page  the page of `fitlink place`

    names           C++ names, shortened
    size_tree       a report's items, their groups, and searching them
    treemap         the picture of those groups
    size_explorer   moving about in them, and the panel of one item
    parts           a report's further parts, such as the stack
    size_page       the page of `fitlink size` and `--report`
"""

import base64
import hashlib
import os
from string import Template

import msgspec

from fitlink.files import read_file

SHARED = ("elements", "explorer", "layout_chart", "layout")
PLACEMENT_PAGE = (*SHARED, "placement_page")
SIZE_PAGE = (*SHARED, "names", "size_tree", "treemap", "size_explorer", "parts", "size_page")


def render_page(scripts: tuple[str, ...], data: object) -> bytes:
    script = '"use strict";\n' + "\n".join(_read(f"{name}.js") for name in scripts)
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    before, after = (
        Template(half).substitute(style=_read("page.css"), script=script, digest=digest).encode()
        for half in _read("page.html").split("$data")
    )
    return b"".join([before, msgspec.json.encode(data).replace(b"<", rb"\u003c"), after])


def _read(name: str) -> str:
    return read_file(os.path.join(os.path.dirname(__file__), name)).decode()
