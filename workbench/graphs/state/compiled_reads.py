"""What code from `torch.compile` depends on. It runs none of the Python that it stands for, but its guards name each
value that went into it. Those that it loads at each call have no guard, and are found in its lines."""

import ast
import collections
import functools
import inspect
import types
from typing import Any, NamedTuple

import torch

from workbench.graphs.cuda.dynamo_guards import Guard, guards_of, is_compilers_global, original_of
from workbench.graphs.state.dependencies import Reading
from workbench.graphs.state.reach import MISSING
from workbench.graphs.state.reads import UNKNOWN, Reads


class _Vars(NamedTuple):
    """The `__dict__` of an object or a class. Its items are read as attributes."""

    owner: Any


class CompiledReads:
    """Of a frame that is about to run, whose guards have just passed."""

    def __init__(self, reads: Reads, frame: types.FrameType) -> None:
        self._reads, self._code, self._variables, self._globals = reads, frame.f_code, frame.f_locals, frame.f_globals

    def follow(self) -> None:
        self._note_cache()
        for guard in guards_of(self._code):
            self._look(guard, self._value(_parsed(guard.source)))

    def _note_cache(self) -> None:
        """Compiled code ignores a change that no guard sees, such as a new hook, until the compiler is reset.

        Compiling in the middle of a call is a change too. The globals that it adds count as there from the start,
        or undoing the call would delete them.
        """
        before = self._reads.namespace(self._globals, "").before
        added = {name: self._globals[name] for name in filter(is_compilers_global, self._globals.keys() - before)}
        before.update(added)
        cached = Reading(functools.partial(original_of, self._code))
        self._reads.contents(self._code, cached, f"what torch.compile runs for {self._code.co_name}")
        if added:
            self._reads.dependencies.slots[id(self._code)].slot.value = MISSING

    def _look(self, guard: Guard, value: Any) -> None:
        reads = self._reads
        if guard.looks_at == "key" and type(value) is not _Vars:
            reads.item(value, guard.name, "contains")
        elif guard.looks_at == "key":
            self._note_attribute(value.owner, guard.name)
        elif guard.looks_at == "attribute" and not guard.name.startswith("_dynamo_"):  # its marks, on every tensor
            self._note_attribute(value, guard.name)
        elif guard.looks_at == "contents" or (guard.looks_at == "length" and not reads.length(value)):
            self._escape(value)

    def _value(self, node: ast.AST) -> Any:
        """`UNKNOWN` rather than call anything."""
        match node:
            case ast.Constant(value):
                return value
            case ast.Subscript(ast.Name("L"), ast.Constant(str(name))):
                if name in self._code.co_freevars:
                    self._reads.cell(name, self._variables[name], store=False)
                return self._variables[name]
            case ast.Subscript(ast.Name("G"), ast.Constant(str(name))):
                self._reads.entry(self._reads.namespace(self._globals, ""), name)
                return self._globals[name]
            case ast.Name("torch"):
                return torch
            case ast.Call(ast.Name("list"), [ast.Call(ast.Attribute(ast.Name("dict"), "keys"), [owner])]):
                self._escape(found := self._value(owner))
                return list(dict.keys(found)) if isinstance(found, dict) else UNKNOWN
            case ast.Subscript(owner, key):
                return self._item(self._value(owner), self._value(key))
            case ast.Attribute(owner, "__dict__"):
                return _Vars(self._value(owner))
            case ast.Attribute(owner, name) | ast.Call(ast.Name("getattr"), [owner, ast.Constant(str(name))]):
                return self._attribute(self._value(owner), name, getattr)
            case ast.Call(ast.Attribute(ast.Name("object"), "__getattribute__"), [owner, ast.Constant(str(name))]):
                return self._attribute(self._value(owner), name, object.__getattribute__)
            case ast.Call(ast.Name("dict"), [owner]):
                return self._value(owner)
            case ast.Call(ast.Name("type"), [owner]):
                return UNKNOWN if (found := self._value(owner)) is UNKNOWN else type(found)
        for child in ast.iter_child_nodes(node):
            self._escape(self._value(child))
        return UNKNOWN

    def _item(self, owner: Any, key: Any) -> Any:
        reads = self._reads
        if type(owner) is _Vars and type(key) is str:
            return self._attribute(owner.owner, key, lambda holder, name: vars(holder)[name])
        if key is not UNKNOWN and issubclass(type(owner), dict):
            if reads.name(owner):
                reads.entry(reads.namespace(owner, None), key)
            return dict.get(owner, key, UNKNOWN)
        if type(key) is int and type(owner) is tuple:
            return reads.lasts(owner[key], f"{name}[{key}]") if (name := reads.name(owner)) else owner[key]
        if type(key) is int and type(owner) is list:
            reads.item(owner, key, "item")
            return owner[key]
        self._escape(owner)
        return owner[key] if type(key) is int and type(owner) is collections.deque else UNKNOWN

    def _attribute(self, owner: Any, name: str, get: Any) -> Any:
        if type(owner) is types.MethodType and name not in ("__self__", "__func__"):
            owner = owner.__func__
        self._note_attribute(owner, name)
        computes = isinstance(owner, torch.Tensor) and inspect.isdatadescriptor(getattr(type(owner), name, None))
        if owner is UNKNOWN or type(owner) is _Vars or computes:
            return UNKNOWN
        return get(owner, name)

    def _note_attribute(self, owner: Any, name: str) -> None:
        if owner is UNKNOWN:
            self._reads.anywhere(name)
        else:
            self._reads.attribute(owner, name)

    def _escape(self, value: Any) -> None:
        if type(value) is _Vars:
            self._reads.every_attribute(value.owner)
        else:
            self._reads.escape(value)


@functools.lru_cache(16384)
def _parsed(source: str) -> ast.expr:
    return ast.parse(source, mode="eval").body
