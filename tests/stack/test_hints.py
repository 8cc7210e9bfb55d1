"""The stand-in for `typing.NamedTuple` behaves as the real one does."""

import typing

import pytest

from fitlink.stack import hints


def row_class(base):
    class Row(base):
        address: int
        depth: int
        name: str = "none"

    return Row


@pytest.mark.parametrize("base", [typing.NamedTuple, hints.NamedTuple], ids=["real", "ours"])
def test_named_tuples(base):
    row = row_class(base)
    assert row(1, 2) == row(1, depth=2) == row._make([1, 2, "none"]) == (1, 2, "none")
    assert hash(row(1, 2)) == hash((1, 2, "none"))
    assert row(1, 2)._replace(name="f", address=3)._asdict() == {
        "address": 3,
        "depth": 2,
        "name": "f",
    }
    assert (row(1, 2).depth, repr(row(1, 2))) == (2, "Row(address=1, depth=2, name='none')")
