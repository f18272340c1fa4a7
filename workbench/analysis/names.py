"""Kernel names that a person can read."""

import functools
import re

import pycxxfilt

_NOISE = re.compile(r"\(anonymous namespace\)::|^void ")
_TELLING = re.compile(r"\w*(?:Functor|Ops?\b|_kernel_cuda|_kernel_impl|_cuda\b|_kernel\b|_functor|Epilogue)\w*")
_PLUMBING = re.compile(r"gpu_(?:index_)?kernel|elementwise_kernel|^(?:A|B)?(?:Unary|Binary)Functor$|^ReduceOp$")
_WRAPPERS = re.compile(r"elementwise_kernel|^reduce_kernel$|^multi_tensor_apply_kernel$|^[kK]ernel\d?$|^device_kernel$")
_HOLDS_LAMBDA = re.compile(r"(\w+)\([^()]*\)::(?:'lambda|\{lambda)")
_CUTE = re.compile(r"kernel_cutlass_(\w+?)(?:_tensorptr\w*|_[A-Z]\w*|_\d+)?")
_LONGEST = 48


@functools.lru_cache(maxsize=16384)
def demangle(symbol: str) -> str:
    if not symbol.startswith("_Z"):
        return symbol
    try:
        return pycxxfilt.demangle(symbol) or symbol
    except ValueError:
        return symbol


def full_name(symbol: str) -> str:
    """CuTe-DSL appends its arguments' types in a code of its own, which nothing decodes."""
    return f"{cute[1]} (CuTe-DSL)" if (cute := _CUTE.fullmatch(symbol)) else demangle(symbol)


@functools.lru_cache(maxsize=16384)
def shorten(symbol: str) -> str:
    """The function's own name or, for torch's generic wrappers, the operation inside its template arguments."""
    full = _NOISE.sub("", demangle(symbol))
    if cute := _CUTE.fullmatch(full):
        short = cute[1]
    elif "::" in full or "<" in full or full != symbol or re.match(r"\w+\(", full):
        short = _function_name(full)
    else:
        short = full
    return short if len(short) <= _LONGEST else short[: _LONGEST - 1] + "…"


def _function_name(signature: str) -> str:
    *scopes, name = _qualified_name(signature).split("::")
    if not _WRAPPERS.search(name):
        return name
    arguments = signature.partition(name + "<")[2]
    for match in _TELLING.finditer(arguments):
        if not _PLUMBING.search(match[0]):
            element = re.match(r"<(?:c10::)?(\w+)>", arguments[match.end() :])
            return match[0] + (f"<{element[1]}>" if element else "")
    inner = re.match(r"(?:\w+::)*(cutlass\w+)", arguments) or _HOLDS_LAMBDA.search(arguments)
    return inner[1] if inner else f"{scopes[-1]}::{name}" if scopes and name.lower() == "kernel" else name


def _qualified_name(signature: str) -> str:
    """Without the return type and the arguments. Parentheses go first, since `>` within them is a comparison."""
    head = re.sub(r"->|(?<=\)) ?[<>]=", ".", signature)
    for group, left in ((r"\([^()]*\)", "\0"), (r"<[^<>]*>", "")):
        while (stripped := re.sub(group, left, head)) != head:
            head = stripped
    head = re.sub(r"^.*::type[ *&]+|decltype ?\0", "", head)
    return (re.split(r"[\0(<]", head)[0].split() or [signature])[-1].lstrip("*&") or signature
