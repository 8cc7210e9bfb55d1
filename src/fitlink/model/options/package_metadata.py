"""The argument of --package-metadata: JSON, escaped so that it can pass through `gcc -Wl,`."""

import json
import re

NAMED = {b"comma": b",", b"lbrace": b"{", b"quot": b'"', b"rbrace": b"}", b"space": b" "}
ESCAPE = re.compile(rb"%%(?:([0-9A-Fa-f]{2})|\[(%s)\])" % b"|".join(NAMED))


def read_metadata(text: bytes) -> bytes:
    text = ESCAPE.sub(lambda match: NAMED.get(match[2]) or bytes([int(match[1], 16)]), text)
    try:
        json.loads(text.decode())
    except (ValueError, RecursionError) as cause:
        raise ValueError(f"expected JSON, with commas as %[comma] under -Wl: {cause}") from None
    return text
