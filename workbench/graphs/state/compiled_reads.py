"""What code from `torch.compile` depends on. It runs none of the Python that it stands for, but its guards name each
value that was read when that Python was compiled."""

import ast
import functools
import types
from typing import Any, NamedTuple

import torch

from workbench.graphs.cuda.dynamo_guards import Guard, guards_of, original_of
from workbench.graphs.state.dependencies import Reading
from workbench.graphs.state.reach import Slot
from workbench.graphs.state.reads import UNKNOWN, Reads


class _Vars(NamedTuple):
    """The `__dict__` of an object or a class. Its items are read as attributes."""

    owner: Any


class CompiledReads:
    """Of a frame that is about to run, whose guards have just passed."""

    def __init__(self, reads: Reads, frame: types.FrameType) -> None:
        self._reads, self._code, self._variables, self._globals = reads, frame.f_code, frame.f_locals, frame.f_globals

    def follow(self) -> None:
        """Compiled code ignores a change that no guard sees, such as a new hook, until the compiler is reset."""
        cached = Reading(functools.partial(original_of, self._code))
        self._reads.contents(self._code, cached, f"torch.compile's cache for {self._code.co_name}")
        for guard in guards_of(self._code):
            self._look(guard, self._value(_parsed(guard.source)))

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
        return UNKNOWN

    def _attribute(self, owner: Any, name: str, get: Any) -> Any:
        if type(owner) is types.MethodType and name not in ("__self__", "__func__"):
            owner = owner.__func__
        self._note_attribute(owner, name)
        if owner is UNKNOWN or type(owner) is _Vars or (isinstance(owner, torch.Tensor) and name not in vars(owner)):
            return UNKNOWN
        if type(owner) is types.FunctionType and name == "__closure__":
            self._note_cells(owner)
        return get(owner, name)

    def _note_attribute(self, owner: Any, name: str) -> None:
        if owner is UNKNOWN:
            self._reads.anywhere(name)
        else:
            self._reads.attribute(owner, name)

    def _note_cells(self, function: types.FunctionType) -> None:
        """One that the call made may share a cell with one that lasts."""
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            slot = Slot(cell, "cell_contents", False, name)
            if self._reads.name(function):
                self._reads.slot(slot)
            else:
                self._reads.cell(name, slot.now(), store=False)

    def _escape(self, value: Any) -> None:
        if type(value) is _Vars:
            self._reads.every_attribute(value.owner)
        else:
            self._reads.escape(value)


@functools.lru_cache(16384)
def _parsed(source: str) -> ast.expr:
    return ast.parse(source, mode="eval").body
