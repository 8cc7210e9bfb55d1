"""The techniques of --shrink, and reading a list of them."""

# In the order in which they are applied and reported.
CODE_TECHNIQUES = (
    "dead-code",
    "order",
    "tails",
    "outline",
    "springboards",
    "literals",
    "branches",
    "align",
)
TECHNIQUES = ("scanf", "printf", "data", "fold", *CODE_TECHNIQUES)


def read_techniques(text: bytes) -> tuple[str, ...]:
    """`a,b` chooses those two, and `no-a,no-b` all the others. An empty text chooses all."""
    words = text.decode(errors="replace").split(",") if text else []
    for word in words:
        if word.removeprefix("no-") not in TECHNIQUES:
            raise ValueError(f"'{word}' is not one of {', '.join(TECHNIQUES)}")
    chosen = [word for word in words if word in TECHNIQUES] or TECHNIQUES
    return tuple(name for name in TECHNIQUES if name in chosen and f"no-{name}" not in words)
