"""What can be told of an operator from its schema and from the stack."""

import functools
import os
import sys
import zlib
from dataclasses import dataclass
from typing import Any

import torch

from workbench.graphs.errors import PACKAGE
from workbench.graphs.state.structure import TENSOR
from workbench.graphs.state.tensors import as_bits

_LIBRARIES = tuple(os.path.dirname(path) + os.sep for path in (torch.__file__, os.path.dirname(PACKAGE)))
_TAGS = ("dynamic_output_shape", "data_dependent_output", "cudagraph_unsafe", "inplace_view", "nondeterministic_seeded")
_NUMBERS = ("int", "float", "bool", "number", "Scalar", "SymInt", "SymBool", "List[int]")
_KEYS = torch._C.DispatchKey
# What these write is missing from their schemas.
_ALSO_WRITES = {"batch_norm": ("running_mean", "running_var"), "c10d": ("tensors", "output_tensors", "output_tensor")}
_SHOWN_VALUES = 8


@dataclass(frozen=True)
class Schema:
    name: str
    parameters: tuple[str, ...] = ()
    defaults: tuple[tuple[str, Any], ...] = ()
    written: tuple[str, ...] = ()
    traits: tuple[str, ...] = ()
    composite: bool = False  # made of other operators, which inference mode would otherwise hide
    returns_tensors: bool = True


@functools.cache
def schema_of(func: Any) -> Schema:
    if not isinstance(func, torch._ops.OpOverload):
        return Schema(f"higher_order.{func.name()}", traits=("opaque",))
    schema, name = func._schema, str(func)
    traits = [tag.name for tag in func.tags if tag.name in _TAGS]
    returns = [str(result.type) for result in schema.returns]
    if func.namespace not in ("aten", "prim", "c10d") and any(kind in _NUMBERS for kind in returns):
        traits.append("returns-number")
    written = [each.name for each in schema.arguments if each.alias_info and each.alias_info.is_write]
    if func.namespace == "c10d":
        written += [schema.arguments[0].name, *_ALSO_WRITES["c10d"]]
    return Schema(
        name,
        tuple(each.name for each in schema.arguments),
        tuple((each.name, each.default_value) for each in schema.arguments if each.has_default_value()),
        tuple(written),
        tuple(traits),
        _is_composite(func),
        any("Tensor" in kind for kind in returns),
    )


def _is_composite(func: Any) -> bool:
    has = functools.partial(has_kernel, func.name())
    own = (_KEYS.CUDA, _KEYS.CPU, _KEYS.CompositeExplicitAutograd, _KEYS.CompositeExplicitAutogradNonFunctional)
    return has(_KEYS.CompositeImplicitAutograd) and not any(map(has, own))


def has_kernel(name: str, key: Any) -> bool:
    """A tensor subclass is also asked for sizes and the like, by operators that the dispatcher does not know."""
    found = torch._C._dispatch_has_kernel(name) and torch._C._dispatch_has_kernel_for_dispatch_key(name, key)
    return found and not torch._C._dispatch_kernel_for_dispatch_key_is_fallthrough(name, key)


def decompose(func: Any, args: Any, kwargs: Any) -> Any:
    """By the C++ kernel that eager would run, not by one of the Python decompositions that the compiler registers."""
    return func._op_dk(_KEYS.CompositeImplicitAutograd, *args, **kwargs)


def bind(schema: Schema, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    bound = dict(zip(schema.parameters or map(str, range(len(args))), args, strict=False)) | kwargs
    for name, default in schema.defaults:
        bound.setdefault(name, default)
    return bound


def written_names(schema: Schema, bound: dict[str, Any]) -> tuple[str, ...]:
    updates = bound.get("training") or "_stats" in schema.name  # such as batch_norm_update_stats
    if updates and "batch_norm" in schema.name and "backward" not in schema.name:
        return (*schema.written, *_ALSO_WRITES["batch_norm"])
    return schema.written


def plain(value: Any) -> Any:
    """An argument as data that can be stored and compared."""
    if value is None or type(value) in (bool, float, str) or (type(value) is int and abs(value) < 1 << 63):
        return value
    if isinstance(value, torch.Tensor):
        return TENSOR
    if isinstance(value, tuple | list):
        return [plain(item) for item in value]
    if isinstance(value, dict):
        return {str(key): plain(item) for key, item in value.items()}
    printable = (int, float, complex, torch.dtype, torch.device, torch.layout, torch.memory_format)
    if isinstance(value, printable) or (type(value).__module__ == "numpy" and not getattr(value, "ndim", 1)):
        return str(value)
    return f"<{type(value).__name__}>"


def contents(tensor: torch.Tensor) -> Any:
    """Of a host tensor that was made from Python data."""
    if tensor.numel() <= _SHOWN_VALUES:
        return plain(tensor.tolist())
    return f"data with checksum {zlib.crc32(as_bits(tensor).numpy())}"  # type: ignore[arg-type]


def whereabouts(modules: dict[int, str]) -> tuple[str, str]:
    """The innermost module on the stack, by the names given, and the innermost line outside torch."""
    frame: Any = sys._getframe(1)
    place = ""
    while frame is not None and frame.f_code.co_name != "_enter_model":
        code = frame.f_code
        if (
            not place
            and not code.co_filename.startswith(_LIBRARIES)
            and f"{os.sep}triton{os.sep}" not in code.co_filename
        ):
            place = f"{os.path.basename(code.co_filename)}:{frame.f_lineno}"
        if code.co_name == "_call_impl" and (name := modules.get(id(frame.f_locals.get("self")))) is not None:
            return name, place or _place_above(frame)
        frame = frame.f_back
    return "", place


def _place_above(frame: Any) -> str:
    while frame is not None and frame.f_code.co_name != "_enter_model":
        if not frame.f_code.co_filename.startswith(_LIBRARIES):
            return f"{os.path.basename(frame.f_code.co_filename)}:{frame.f_lineno}"
        frame = frame.f_back
    return ""
