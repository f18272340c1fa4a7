"""Facts about Python code that both the transform and the probe go by."""

import functools
import types
from pathlib import Path


@functools.lru_cache(4096)
def names_in(code: types.CodeType) -> tuple[str, ...]:
    """The globals and attributes that a function mentions, with those of the functions inside it."""
    inner = (names_in(constant) for constant in code.co_consts if isinstance(constant, types.CodeType))
    return tuple(sorted(set(code.co_names).union(*inner)))


def declared_slots(kind: type) -> tuple[str, ...]:
    """The attributes in the `__slots__` of a class and of its bases."""
    if not hasattr(kind, "__slots__"):
        return ()
    declared = (vars(base).get("__slots__", ()) for base in kind.__mro__)
    names = (name for slots in declared for name in ((slots,) if isinstance(slots, str) else slots))
    return tuple(name for name in names if not name.startswith("__"))


@functools.cache
def holds_packages(folder: Path) -> bool:
    return folder.name in ("site-packages", "dist-packages") or any(folder.glob("*.dist-info"))
