"""Turns the attributes and items that running Python asks for into dependencies.

An object *lasts* if it was reached from a root or a global, by values that were there before the call. Only such
objects can differ at the next call. One *escapes* when it is used in a way that cannot be followed. From then on all of
a container counts as read, and of any other object each attribute that is read of something unknown.
"""

import collections
import enum
import functools
import gc
import operator
import random
import threading
import types
import weakref
from collections.abc import Callable
from typing import Any, cast

import torch
from torch.utils._config_module import ConfigModule

from workbench.graphs.state.changes import Site
from workbench.graphs.state.code import SPECIAL_METHODS, declared_slots, is_builtin_file
from workbench.graphs.state.dependencies import Contents, Dependencies, DictUse, Reading, SlotUse, TensorUse
from workbench.graphs.state.functions import FUNCTION_PARTS
from workbench.graphs.state.holders import LRU_CACHE, held_by, is_array, state_of
from workbench.graphs.state.reach import MISSING, REGISTRIES, SCALARS, Slot, is_closed, is_open
from workbench.graphs.state.tensors import USUAL_TENSORS, gradient_kind

UNKNOWN: Any = object()
_IMMUTABLE_TYPE = 1 << 8
_FUNCTIONS = (types.FunctionType, staticmethod, classmethod, property, functools.cached_property)
_COLLECTIONS = (list, set, collections.deque, bytearray)
_PLAIN_CONTAINERS = {dict, collections.OrderedDict, collections.defaultdict, tuple, frozenset, *_COLLECTIONS}
_GRADIENT = ("grad", "requires_grad")
_TENSOR_HOOKS = ("_backward_hooks", "_post_accumulate_grad_hooks")
# These count even if they are not seen to run: code may only ask whether they are there, or torch may call them.
_CALLED_BY_C = ("__call__", "__getattr__", "__getitem__", "__iter__", "__torch_function__", "forward", "backward")
_MOST_CACHED = _LONGEST_WHOLE = 64


class Reads:
    """`site` is the line that is about to run. `unseen` is told of what a call may use up with no trace."""

    def __init__(self, unseen: Callable[[str], None]) -> None:
        self.dependencies, self.site, self._unseen = Dependencies(), Site(), unseen
        self.dependencies.names = dict.fromkeys(SPECIAL_METHODS, self.site)  # so that a class's new one counts
        self._lasting: dict[int, tuple[str, Any]] = {}  # each is held, so that its id stays its own
        self._escaped: dict[int, Any] = {}
        self._opening: list[tuple[Any, str]] = []
        self._holders: dict[str, list[Any]] = collections.defaultdict(list)  # escaped objects, by attribute
        self._spaces: dict[int, list[DictUse]] = {}
        self._inherited: dict[tuple[type, str], Any] = {}
        self._bases: dict[type, list[DictUse]] = {}  # the namespaces of those that can change
        self._cells: dict[tuple[str, int], list[Any]] = collections.defaultdict(list)  # by name, and id of the value
        self.functions: dict[types.CodeType, list[types.FunctionType]] = collections.defaultdict(list)
        self._special: dict[types.CodeType, list[tuple[type, str]]] = collections.defaultdict(list)  # not yet run
        self._ran: set[types.CodeType] = set()
        self.stores = 0  # into objects that last
        self._names: set[str] = set()
        self._every_name = False

    def close(self) -> None:
        """The call has returned. Only the dependencies are kept."""
        if any(name in self._names for name in _GRADIENT):
            for key in list(self.dependencies.tensors):
                self.learnable(key)
        self.dependencies.classes = {type(value) for _, value in self._lasting.values()}
        self.dependencies.close()
        for table in (
            self._lasting,
            self._escaped,
            self._holders,
            self._inherited,
            self._bases,
            self._cells,
            self.functions,
            self._spaces,
            self._special,
        ):
            table.clear()
        del self._unseen

    def name(self, value: Any) -> str:
        """Empty for an object that the call made."""
        return self._lasting.get(id(value), ("",))[0]

    def lasts(self, value: Any, name: str) -> Any:
        kind = type(value)
        if id(value) in self._lasting or value is MISSING or issubclass(kind, SCALARS):
            return value
        self._lasting[id(value)] = name, value
        if issubclass(kind, torch.Tensor):
            gradient = gradient_kind(value) if value.is_leaf else None
            self.dependencies.tensors[id(value)] = TensorUse(name, value, value.requires_grad, gradient)
            if kind not in USUAL_TENSORS:
                self.escape(kind)
        elif kind is types.FunctionType:
            self.escape(value)
        elif not kind.__flags__ & _IMMUTABLE_TYPE and not issubclass(kind, type | types.ModuleType) and is_open(kind):
            self.slot(Slot(value, "__class__", False, f"the class of {name}"))
            self.escape(kind)
            if issubclass(kind, torch.jit.ScriptModule):
                self._open_scripted(value, name)
        return value

    def slot(self, slot: Slot, *, store: bool = False) -> Any:
        """Gives its value, unless the call may have set it."""
        key, now = (id(slot.owner), slot.key), slot.now()
        if (use := self.dependencies.slots.get(key)) is None:
            slot.value, use = now, SlotUse(slot, self.site)
            self.dependencies.slots[key] = use
        use.was_set |= store
        self.stores += store
        if store or (now is not use.slot.value and use.was_set):
            return UNKNOWN
        use.was_read = True
        return self._settled(self.lasts(now, slot.name), use.was_set)

    def contents(self, value: Any, view: Contents | Reading, name: str) -> None:
        slot = Slot(view, "value", False, name, view.value)
        self.dependencies.slots.setdefault(id(value), SlotUse(slot, self.site, was_read=True))

    def length(self, container: Any) -> bool:
        """Notes only the length of a long one, such as a data set, and says so. A short one is checked faster whole."""
        if type(container) not in (list, tuple, dict) or len(container) <= _LONGEST_WHOLE or not self.name(container):
            return False
        slot = Slot(Reading(container.__len__), "value", False, f"len({self.name(container)})", len(container))
        self.dependencies.slots.setdefault((id(container), len), SlotUse(slot, self.site, was_read=True))
        return True

    def entry(self, use: DictUse, key: Any, *, store: bool = False) -> Any:
        """`MISSING` if the dict has no such key."""
        use.sites.setdefault(key, self.site)
        if store:
            use.stored.add(key)
            self.stores += 1
            return UNKNOWN
        now = dict.get(use.owner, key, MISSING)
        if now is use.before.get(key, MISSING):
            use.read.add(key)
            if now is not MISSING and id(now) not in self._lasting and not issubclass(type(now), SCALARS):
                self.lasts(now, use.name_of(key))
        return self._settled(now, True) if use.stored and key in use.stored else now

    def namespace(self, owner: dict[Any, Any], prefix: str | None, holder: type | None = None) -> DictUse:
        if (use := self.dependencies.dicts.get(id(owner))) is None:
            name = self.name(owner)
            if prefix is None and name.endswith(REGISTRIES):
                prefix = name.rpartition(".")[0] + "."
            use = DictUse(owner, prefix, name, dict(dict.items(owner)), holder)
            self.dependencies.dicts[id(owner)] = use
        return use

    def cell(self, name: str, value: Any, *, store: bool) -> None:
        """A frame shows what its closure holds, and not the cell."""
        for cell in self._cells.get((name, id(value)), ()):
            self.slot(Slot(cell, "cell_contents", False, name), store=store)

    def item(self, owner: Any, key: Any, how: str, *, store: bool = False) -> Any:
        kind, lasting = type(owner), id(owner) in self._lasting
        method = {"item": "__setitem__" if store else "__getitem__", "get": "get", "contains": "__contains__"}[how]
        own = self._inherit(kind, method)
        if issubclass(kind, dict) and not isinstance(own, _FUNCTIONS) and _is_plain_key(key):
            use = self.namespace(owner, None) if lasting else None
            found = self.entry(use, key, store=store) if use else dict.get(owner, key, MISSING)
            return UNKNOWN if found is MISSING else found
        if kind in (list, tuple) and type(key) is int and how == "item":
            slot = Slot(owner, key, True, f"{self.name(owner)}[{key}]")
            found = self.slot(slot, store=store) if lasting else slot.now()
            return UNKNOWN if found is MISSING else found
        self.escape(key)
        self.escape(self.attribute(owner, "get") if how == "get" else own)
        if not isinstance(own, types.FunctionType):  # or its lines will be followed
            self.escape(owner)
        return UNKNOWN

    def attribute(self, owner: Any, name: str, *, store: bool = False) -> Any:
        """Looks as Python will, but runs none of the program's code. `UNKNOWN` where it would have to."""
        kind = type(owner)
        if (uses := self._spaces.get(id(owner))) and not store and self._inherited.get((kind, name)) is MISSING:
            for use in uses:  # the usual case, of an object and a name that have both been met
                if (found := self.entry(use, name)) is not MISSING:
                    return found
        if issubclass(kind, SCALARS):
            return UNKNOWN
        if issubclass(kind, type):
            return self._of_class(owner, name, store)
        if issubclass(kind, types.ModuleType):
            found = self.entry(self.namespace(vars(owner), f"{owner.__name__}."), name, store=store)
            if found is MISSING and issubclass(kind, ConfigModule):  # which keeps its settings out of its attributes
                found = self.slot(Slot(owner, name, False, f"{owner.__name__}.{name}"), store=store)
            return UNKNOWN if found is MISSING else found
        if kind is types.FunctionType and name == "__closure__":
            return self._open_cells(owner)
        if kind is types.MethodType and name == "__self__":
            return self.lasts(owner.__self__, "self") if self.name(owner) else owner.__self__
        if issubclass(kind, enum.Enum):
            self.lasts(owner, kind.__name__)
        inherited = self._inherit(kind, name)
        if issubclass(kind, torch.Tensor) and inherited is not MISSING:
            return self._of_tensor(owner, name, store)
        if name in ("__dict__", "__reduce_ex__", "__getstate__"):
            own = self._attributes(owner)
            if own is not None and name == "__dict__" and not store:
                return self.lasts(own, f"vars({self.name(owner)})") if id(owner) in self._lasting else own
            return self.every_attribute(owner)
        if type(inherited) is types.MemberDescriptorType and is_open(kind):
            slot = Slot(owner, name, False, f"{self.name(owner)}.{name}")
            return self.slot(slot, store=store) if id(owner) in self._lasting else slot.now()
        found = MISSING if type(inherited) is property else self._of_instance(owner, name, inherited, store)
        return found if found is not MISSING else self._of_its_class(owner, name, inherited)

    def every_attribute(self, owner: Any) -> Any:
        """Its attributes are read by a name that cannot be told. If `owner` is `UNKNOWN`, those of all that escapes."""
        if owner is UNKNOWN:
            again, self._every_name = self._every_name, True
            for each in () if again else list(self._escaped.values()):
                self._read_all(each, namespaces=False)
        else:
            self.escape(owner)
            self._read_all(owner, namespaces=True)
        return UNKNOWN

    def anywhere(self, name: str) -> None:
        """An attribute of this name is read, or set, on an object that cannot be told."""
        if name in self._names:
            return
        self._names.add(name)
        self.dependencies.names.setdefault(name, self.site)
        if name == "__dict__":
            self.every_attribute(UNKNOWN)
        for holder in self._holders.pop(name, ()):
            self.escape(self.attribute(holder, name))

    def runs(self, code: types.CodeType) -> None:
        """If it is a special method's, that has been read from its class."""
        self._ran.add(code)
        for kind, name in self._special.pop(code, ()):
            self._inherit(kind, name)

    def escape(self, value: Any) -> None:
        kind = type(value)
        if id(value) in self._escaped or value is UNKNOWN or value is MISSING or issubclass(kind, SCALARS):
            return
        if issubclass(kind, type | types.ModuleType) and id(value) not in self._lasting:
            self._lasting[id(value)] = value.__name__, value
        if name := self.name(value):
            self._escaped[id(value)] = value
            self._opening.append((value, name))
            if len(self._opening) == 1:  # or the loop below is under way, and gets to it
                try:
                    for each in self._opening:
                        self._open(*each)
                finally:
                    self._opening.clear()
        elif kind is tuple:  # `*args` may hold an object whose method was called
            for item in value:
                self.escape(item)

    def learnable(self, key: int) -> None:
        """Backward may reach this tensor, and run its hooks."""
        name, tensor, *_ = self.dependencies.tensors[key]
        self.dependencies.gradients.add(key)
        for hooks in _TENSOR_HOOKS if tensor.requires_grad else ():
            self.escape(self.slot(Slot(tensor, hooks, False, f"{name}.{hooks}")))

    def _settled(self, value: Any, was_set: bool) -> Any:
        """A line is looked at before it runs, so what it sets and then reads cannot be had."""
        if was_set:
            self.escape(value)
        return UNKNOWN if was_set else value

    def _attributes(self, owner: Any) -> dict[str, Any] | None:
        if (kind := type(owner)) in _PLAIN_CONTAINERS:
            return None
        if issubclass(kind, threading.local):
            return cast(dict[str, Any], vars(owner))
        try:
            own = object.__getattribute__(owner, "__dict__") if is_open(kind) else None
        except (AttributeError, TypeError):
            return None
        return own if isinstance(own, dict) else None

    def _namespaces(self, owner: Any, own: dict[str, Any]) -> list[DictUse]:
        """An object's own, and for a module those in which it keeps parameters, buffers and children."""
        name = self.name(owner)
        self._lasting.setdefault(id(own), (f"vars({name})", own))
        self._spaces[id(owner)] = uses = [self.namespace(own, f"{name}.")]
        if not issubclass(type(owner), torch.nn.Module):
            self.slot(Slot(owner, "__dict__", False, f"vars({name})"))
            return uses
        for registry in REGISTRIES:
            if isinstance(found := self.entry(uses[0], registry), dict):
                uses.append(self.namespace(found, f"{name}."))
        return uses

    def _of_instance(self, owner: Any, name: str, inherited: Any, store: bool) -> Any:
        if (uses := self._spaces.get(id(owner))) is None:
            if (own := self._attributes(owner)) is None:
                return MISSING
            if id(owner) not in self._lasting:
                return dict.get(own, name, MISSING)
            uses = self._namespaces(owner, own)
        if store:
            return self.entry(next((use for use in uses if name in use.owner), uses[0]), name, store=True)
        for use in uses:
            if (found := self.entry(use, name)) is not MISSING or inherited is not MISSING:
                break
        return found

    def _of_its_class(self, owner: Any, name: str, inherited: Any) -> Any:
        kind = type(owner)
        if inherited is not MISSING and not hasattr(type(inherited), "__get__"):
            return inherited
        lookup = self._inherit(kind, "__getattr__") if inherited is MISSING else inherited
        function = getattr(lookup, "fget", lookup)
        if isinstance(function, types.FunctionType) and not is_closed(function.__globals__.get("__name__", "")):
            return UNKNOWN  # its lines will be followed
        if lookup is not MISSING or not is_open(kind) or kind.__flags__ & _IMMUTABLE_TYPE:
            self.escape(owner)
        if inherited is MISSING and (lookup is not MISSING or kind in weakref.ProxyTypes) and self.name(owner):
            self.anywhere(name)  # it stands in for another object
            self._open_registries(owner)
        return UNKNOWN

    def _of_tensor(self, tensor: torch.Tensor, name: str, store: bool) -> Any:
        if id(tensor) not in self._lasting:
            return UNKNOWN
        if name == "_version" or (store and name == "requires_grad"):
            return self.slot(Slot(tensor, name, False, f"{self.name(tensor)}.{name}"), store=store)
        if name in _GRADIENT:
            self.learnable(id(tensor))
        self.escape(tensor)
        return UNKNOWN

    def _of_class(self, kind: type, name: str, store: bool) -> Any:
        if store and not kind.__flags__ & _IMMUTABLE_TYPE:
            self._inherited = {key: value for key, value in self._inherited.items() if key[1] != name}
            return self.entry(self._class_namespace(kind), name, store=True)
        self.escape(kind)
        if (found := self._inherit(kind, name)) is MISSING:
            found = self._inherit(type(kind), name)
        return UNKNOWN if found is MISSING or hasattr(type(found), "__get__") else found

    def _class_namespace(self, kind: type) -> DictUse:
        return self.namespace(gc.get_referents(vars(kind))[0], f"{kind.__name__}.", kind)

    def _inherit(self, kind: type, name: str) -> Any:
        """From the first class that has it. All of them count, since `super()` goes on to the next."""
        if (found := self._inherited.get((kind, name), UNKNOWN)) is not UNKNOWN:
            return found
        found = next((vars(base)[name] for base in kind.__mro__ if name in vars(base)), MISSING)
        self._inherited[kind, name] = found
        if kind not in self._bases:
            self._bases[kind] = [self._class_namespace(base) for base in kind.__mro__ if _can_change(base)]
        for use in self._bases[kind]:
            if hasattr(type(value := self.entry(use, name)), "__get__"):
                self.escape(value)
        return found

    def _open(self, value: Any, name: str) -> None:
        kind = type(value)
        if issubclass(kind, dict):
            self._open_dict(value, name)
        elif issubclass(kind, (tuple, frozenset, *_COLLECTIONS)):
            if issubclass(kind, _COLLECTIONS):
                self.contents(value, Contents(value), name)
            for index, item in enumerate(list(value)):
                self.escape(self.lasts(item, f"{name}[{index}]"))
        elif kind is types.FunctionType:
            return self._open_function(value, name)
        elif issubclass(kind, type | types.ModuleType):
            return self._open_namespace(value)
        elif hasattr(kind, "__next__") and kind not in weakref.ProxyTypes:
            self._unseen(f"uses the iterator {name}")
        else:
            self._open_native(value, name)
        if kind not in _PLAIN_CONTAINERS:
            self._open_object(value)

    def _open_dict(self, value: dict[Any, Any], name: str) -> None:
        use = self.namespace(value, None)
        use.whole, use.order = use.whole or self.site, use.order or list(use.before)
        if len(value) > 1 and isinstance(value, collections.OrderedDict):  # its version ignores a change of order
            self.contents(value, Contents(value), f"the order of {name}")
        for key in list(use.before):
            self.escape(self.lasts(key, f"a key of {name}"))
            self.escape(self.entry(use, key))

    def _open_object(self, value: Any) -> None:
        own = self._attributes(value)
        if own is not None and not _is_bare_tensor(value, own):
            self._take_names(value, self._namespaces(value, own), declared_slots(type(value)))
        elif is_open(type(value)):
            self._take_names(value, [], declared_slots(type(value)))
        if self._every_name:
            self._read_all(value, namespaces=False)

    def _open_registries(self, value: Any) -> None:
        if issubclass(type(value), torch.nn.Module):
            for registry in REGISTRIES:
                self.escape(self.attribute(value, registry))

    def _open_namespace(self, value: Any) -> None:
        if not issubclass(type(value), type):
            if not is_closed(value.__name__) and not is_builtin_file(vars(value).get("__file__") or "<frozen"):
                self._take_names(value, [self.namespace(vars(value), f"{value.__name__}.")], ())
            return
        bases = [base for base in value.__mro__ if _can_change(base)]
        for name in _CALLED_BY_C if bases else ():
            self._inherit(value, name)
        for base in bases[1:]:
            self.escape(base)
        if bases and bases[0] is value:
            self._take_names(value, [self._class_namespace(value)], ())
            for name in sorted(SPECIAL_METHODS.intersection(vars(value))):
                self._take_special(value, name)
            self.escape(type(value))

    def _take_special(self, kind: type, name: str) -> None:
        """It counts once it runs, or at once if that would not be seen. torch.compile replaces `Module.__init__`."""
        method = vars(kind)[name]
        function = method.__func__ if type(method) in (staticmethod, classmethod) else method
        is_followed = type(function) is types.FunctionType and not is_closed(function.__globals__.get("__name__", ""))
        if is_followed and function.__code__ not in self._ran:
            self._special[function.__code__].append((kind, name))
        else:
            self._inherit(kind, name)

    def _take_names(self, value: Any, uses: list[DictUse], slots: tuple[str, ...]) -> None:
        for use in uses:
            use.takes_names = True
        for name in [*slots, *(key for use in uses for key in use.before)]:
            if name in self._names:
                self.escape(self.attribute(value, name))
            else:
                self._holders[name].append(value)

    def _read_all(self, value: Any, *, namespaces: bool) -> None:
        kind = type(value)
        if issubclass(kind, type | types.ModuleType):
            for name in list(vars(value)) if namespaces else ():
                if not name.startswith("__"):
                    self.escape(self.attribute(value, name))
        elif id(value) in self._lasting and kind is not types.FunctionType:
            own = self._attributes(value)
            if own is not None and not _is_bare_tensor(value, own):
                self._open_dict(self._namespaces(value, own)[0].owner, self.name(value))
            for name in declared_slots(kind):
                self.escape(self.attribute(value, name))

    def _open_function(self, function: types.FunctionType, name: str) -> None:
        code = function.__code__
        if is_closed(function.__globals__.get("__name__", "")):
            return self.escape(self.lasts(vars(function).get("__wrapped__"), name))
        self.functions[code].append(function)
        self._take_names(function, [], ("__closure__",))
        for variable, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            self._cells[variable, id(Slot(cell, "cell_contents", False, variable).now())].append(cell)
        if not is_builtin_file(code.co_filename):
            for key in FUNCTION_PARTS:
                self.escape(self.slot(Slot(function, key, False, f"{name}.{key}")))

    def _open_cells(self, function: types.FunctionType) -> Any:
        """Read from outside, as compiled code does. A function that the call made may share a cell that lasts."""
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            slot = Slot(cell, "cell_contents", False, name)
            if self.name(function):
                self.slot(slot)
            else:
                self.cell(name, slot.now(), store=False)
            self.escape(slot.now())
        return UNKNOWN

    def _open_scripted(self, root: Any, name: str) -> None:
        """TorchScript keeps a module's attributes in C++, and reads them there."""
        for path, module in root.named_modules(prefix=name):
            for key in {"training", *module._concrete_type.get_attributes()}:
                self.escape(self.slot(Slot(module, key, False, f"{path}.{key}")))

    def _open_native(self, value: Any, name: str) -> None:
        kind = type(value)
        self._watch_state(value, name)
        if kind in (operator.attrgetter, operator.methodcaller):
            self.every_attribute(UNKNOWN)
        elif kind is types.MethodType:
            self.escape(self.lasts(value.__func__, name))
            owner = self.lasts(value.__self__, "self")
            if not is_open(type(owner)):  # or the method's lines will be followed
                self.escape(owner)
            return self._take_names(value, [], ("__self__",))
        for each in held_by(value):
            if kind is LRU_CACHE and type(each) is dict and each is not vars(value):
                self._open_cache(each, name)
            else:
                self.escape(self.lasts(each, name))

    def _open_cache(self, results: dict[Any, Any], name: str) -> None:
        """It matters that a cache is cleared, and not that it gains results."""
        use = self.namespace(self.lasts(results, f"the cache of {name}"), None)
        for key, result in list(use.before.items()):
            self.escape(self.lasts(result, f"{name}()"))
            if len(use.before) <= _MOST_CACHED:
                self.entry(use, key)

    def _watch_state(self, value: Any, name: str) -> None:
        if (state := state_of(value)) is not None:
            self.contents(value, Reading(state), name)
        elif type(value) is random.SystemRandom or is_array(type(value)):
            self._unseen(f"uses {name}, whose state cannot be checked at each call")


def _is_bare_tensor(value: Any, own: dict[str, Any]) -> bool:
    """torch.compile marks each weight. To watch those marks would nearly double a compiled model's checks."""
    return issubclass(type(value), torch.Tensor) and own.keys() <= {"_dynamo_static_input_type"}


def _can_change(kind: type) -> bool:
    return not kind.__flags__ & _IMMUTABLE_TYPE and is_open(kind)


def _is_plain_key(key: Any) -> bool:
    """Whether looking it up runs none of the program's code."""
    kind: Any = type(key)
    if kind is tuple:
        return all(map(_is_plain_key, key))
    by_identity = kind.__hash__ in (object.__hash__, torch.Tensor.__hash__)
    return key is not UNKNOWN and (issubclass(kind, SCALARS) or by_identity)
