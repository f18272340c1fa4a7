"""Facts about Python code that both the transform and the probe go by."""

import dis
import functools
import os
import sys
import sysconfig
import types
from pathlib import Path

_STANDARD, _OURS = sysconfig.get_path("stdlib") + os.sep, str(Path(__file__).parents[2]) + os.sep
_BINARY = "add sub mul matmul truediv floordiv mod divmod pow lshift rshift and or xor"
_OTHERS = """new init call enter exit getattribute getattr setattr delattr dir get set delete instancecheck
    subclasscheck getitem setitem delitem missing class_getitem len iter next reversed contains eq ne lt le gt ge hash
    repr str format bool int float complex index neg pos abs invert round trunc floor ceil array"""
# Those that C calls, for a line that does not name them.
SPECIAL_METHODS = frozenset(
    [f"__{side}{name}__" for name in _BINARY.split() for side in ("", "r", "i")]
    + [f"__{name}__" for name in _OTHERS.split()]
)


@functools.lru_cache(4096)
def names_in(code: types.CodeType) -> tuple[str, ...]:
    """The globals and attributes that a function mentions, with those of the functions inside it."""
    inner = (names_in(constant) for constant in code.co_consts if isinstance(constant, types.CodeType))
    return tuple(sorted(set(code.co_names).union(*inner)))


@functools.lru_cache(4096)
def operands(code: types.CodeType, operation: str) -> tuple[str, ...]:
    """The names that a function gives to an instruction, such as `IMPORT_NAME`."""
    if dis.opmap[operation] not in code.co_code[::2]:
        return ()
    return tuple(each.argval for each in dis.get_instructions(code) if each.opname == operation)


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


@functools.cache
def is_builtin_file(file: str) -> bool:
    """Whether it belongs to Python, to torch or to the workbench."""
    torch = getattr(sys.modules.get("torch"), "__path__", ())  # which may be a checkout
    standard = file.startswith(_STANDARD) and not any(map(holds_packages, Path(file).parents))
    return standard or file.startswith((_OURS, "<frozen", *(folder + os.sep for folder in torch)))


@functools.cache
def is_users_file(file: str) -> bool:
    """The globals of installed code lead everywhere. A tensor there is still found, by its use in every call."""
    if is_builtin_file(file):
        return False
    return file.startswith("<") or not any(map(holds_packages, Path(file).parents))


@functools.lru_cache(1024)
def is_users_class(kind: type) -> bool:
    files = [member.__code__.co_filename for member in vars(kind).values() if isinstance(member, types.FunctionType)]
    home = getattr(sys.modules.get(kind.__module__), "__file__", None)
    return any(is_users_file(file) for file in ([home] if home else files))
