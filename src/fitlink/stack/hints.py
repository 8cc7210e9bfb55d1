"""What the analysis needs of `typing`, without importing it.

That import, and making classes with its `NamedTuple`, would take a third as long as a small link.
mypy sees the real names. Those that appear only in annotations need do nothing when a link runs.
"""

from _collections import _tuplegetter  # type: ignore[import-not-found]

import cython

__all__ = ["Any", "Generic", "Literal", "NamedTuple", "Protocol", "TypeAlias", "TypeVar"]

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Generic, Literal, NamedTuple, Protocol, TypeAlias, TypeVar
else:
    new_tuple = cython.declare(object, tuple.__new__)
    Any = Protocol = TypeAlias = object
    TypeVar = str

    class Generic:
        @classmethod
        def __class_getitem__(cls, parameters):
            return object

    Literal = Generic

    class NamedTuple(tuple):
        @classmethod
        def __init_subclass__(cls):
            cls._fields = cls.__match_args__ = tuple(cls.__annotations__)
            cls._field_defaults = {
                name: vars(cls)[name] for name in cls._fields if name in vars(cls)
            }
            for index, name in enumerate(cls._fields):
                setattr(cls, name, _tuplegetter(index, None))

        @staticmethod
        def __new__(cls, *values, **named):
            fields: tuple = cls._fields
            count = len(values)
            if count < len(fields):
                given = cls._field_defaults | named
                values += tuple([given[name] for name in fields[count:] if name in given])
            if len(values) != len(fields) or (named and not named.keys() <= set(fields[count:])):
                raise TypeError(f"{cls.__name__} has the fields {fields}")
            return new_tuple(cls, values)

        @classmethod
        def _make(cls, values):
            return cls(*values)

        def _asdict(self):
            return dict(zip(self._fields, self, strict=True))

        def _replace(self, **named):
            return type(self)(**(self._asdict() | named))

        def __repr__(self):
            fields = ", ".join([f"{name}={value!r}" for name, value in self._asdict().items()])
            return f"{type(self).__name__}({fields})"
