"""What the parts of a Lab share: the store, the recorded runs, and the rule that a read-only Lab changes nothing."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Concatenate, ParamSpec, TypeVar

from workbench.records.errors import ReadOnly

if TYPE_CHECKING:
    from workbench.store.runs import Store


class Access:
    def __init__(self, location: str | None, read_only: bool) -> None:
        self.read_only = read_only
        self._location = location
        self._store: Store | None = None
        self._lock = threading.Lock()

    @property
    def store(self) -> Store:
        from workbench.store.runs import Store  # with SQLAlchemy and NumPy, so a run's children start before this

        with self._lock:
            self._store = self._store or Store(self._location, read_only=self.read_only)
            return self._store

    def close(self) -> None:
        if self._store:
            self._store.close()


class Part:
    def __init__(self, access: Access) -> None:
        self._access = access


_P = ParamSpec("_P")
_R = TypeVar("_R")
_Part = TypeVar("_Part", bound=Part)


def writes(method: Callable[Concatenate[_Part, _P], _R]) -> Callable[Concatenate[_Part, _P], _R]:
    """Marks a method that runs or changes something, which a read-only Lab refuses."""

    @functools.wraps(method)
    def checked(part: _Part, /, *args: _P.args, **kwargs: _P.kwargs) -> _R:
        if part._access.read_only:
            raise ReadOnly
        return method(part, *args, **kwargs)

    return checked
