"""What the analysis needs of `typing`, without importing it.

That import would take a third as long as a small link. mypy sees the real names. When a link runs,
a `NamedTuple` is a `collections.namedtuple` with no methods of its own, and the others do nothing.
"""

from collections import namedtuple

__all__ = ["Any", "Generic", "Literal", "NamedTuple", "Protocol", "TypeAlias", "TypeVar"]

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Generic, Literal, NamedTuple, Protocol, TypeAlias, TypeVar
else:
    Any = Protocol = TypeAlias = object
    TypeVar = str

    class Generic:
        @classmethod
        def __class_getitem__(cls, parameters):
            return object

    Literal = Generic

    class Declaration(type):
        def __new__(cls, name, bases, body):
            fields = type(name, (), body).__annotations__
            defaults = [body[field] for field in fields if field in body]
            return namedtuple(name, fields, defaults=defaults, module=body["__module__"])

    NamedTuple = type.__new__(Declaration, "NamedTuple", (), {})
