"""Pausing Python's cycle collector, for callers that have it on."""

from __future__ import annotations

import gc
from functools import wraps

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import ParamSpec, TypeVar

    Parameters = ParamSpec("Parameters")
    Result = TypeVar("Result")


class without_collection:
    """Nearly all that an analysis makes is kept to its end, so searching it again frees nothing.

    It is also a decorator. On Python 3.15, one from `contextlib` would import `inspect`.
    """

    def __enter__(self) -> None:
        self.was_enabled = gc.isenabled()
        gc.disable()

    def __exit__(self, *failure: object) -> None:
        if self.was_enabled:
            gc.enable()

    def __call__(self, function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
        @wraps(function)
        def call(*values: Parameters.args, **keywords: Parameters.kwargs) -> Result:
            with without_collection():
                return function(*values, **keywords)

        return call
