"""The guards that `torch.compile` checks before it runs the code that it made for a frame."""

import re
import sys
import types
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

import torch

_IDENTITY = {"TYPE_MATCH", "ID_MATCH", "TENSOR_MATCH", "NOT_NONE", "OBJECT_ALIASING", "NO_TENSOR_ALIASING"}
_ASKED_FOR = {
    "NO_HASATTR": re.compile(r"(?:not )?hasattr\(.*?, '(\w+)'\)(?: == False)?\s*(?:#|$)"),
    "DICT_CONTAINS": re.compile(r"(?:not )?___dict_contains\('([^'\\]*)', "),
}
_MENTIONS_FRAME = re.compile(r"[^#]*\b[LG]\[")


class Guard(NamedTuple):
    source: str  # an expression over the frame's variables `L` and its globals `G`
    looks_at: Literal["identity", "length", "attribute", "key", "contents"]
    name: str = ""  # of the attribute or key, which may be absent


def original_of(code: types.CodeType) -> types.CodeType | None:
    """The code that this stands for, if the compiler made it and has not been reset since."""
    originals = getattr(sys.modules.get("torch._dynamo.utils"), "orig_code_map", None)
    return None if originals is None else originals.get(code)


def is_compilers_global(name: Any) -> bool:
    """Such as `__compiled_fn_1`, which it adds to the module of the code that it compiles."""
    return type(name) is str and name.startswith("__") and not name.endswith("__")


def guards_of(code: types.CodeType) -> list[Guard]:
    frames: Any = torch._C._dynamo.eval_frame
    original = original_of(code)
    for entry in frames._debug_get_cache_entry_list(original) if original else ():
        if entry.code is code:
            root = entry.guard_manager.root
            last = (guard for leaf in root.get_epilogue_lambda_guards() for guard in _in_text(leaf))
            return list(dict.fromkeys([*_below(root), *last]))
    raise LookupError("torch.compile has kept no guards for it")


def _below(manager: Any) -> Iterator[Guard]:
    source, children = manager.get_source(), manager.get_child_managers()
    if hasattr(manager, "get_key_value_managers"):
        yield Guard(source, "contents")
        children += [each for pair in manager.get_key_value_managers().values() for each in pair if each]
    elif not children:
        yield Guard(source, "identity")
    for leaf in manager.get_leaf_guards():
        kind = type(leaf).__name__
        if kind in _ASKED_FOR and (asked := _ASKED_FOR[kind].match(leaf.verbose_code_parts()[0])):
            yield Guard(source, "attribute" if kind == "NO_HASATTR" else "key", asked[1])
        elif source != "L":
            yield Guard(source, "identity" if kind in _IDENTITY else "length" if "LENGTH" in kind else "contents")
        elif kind == "LAMBDA_GUARD":
            yield from _in_text(leaf)
    for child in children:
        yield from _below(child)


def _in_text(leaf: Any) -> list[Guard]:
    """Those on sizes, and on whether two things are one, have no source but their text."""
    lines = (part.partition("\n")[0] for part in leaf.verbose_code_parts())
    return [Guard(line, "contents") for line in lines if _MENTIONS_FRAME.match(line)]
