"""One call's arguments, and the key that says which graph can serve it."""

import inspect
import itertools
import operator
import weakref
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import torch
from torch.autograd import forward_ad

from workbench.graphs.errors import Refusal
from workbench.graphs.policy import Policy
from workbench.graphs.state.reach import Reach
from workbench.graphs.state.structure import Constant, TreeSpec, flatten, leaves, opaque
from workbench.graphs.state.tensors import dtype_name, is_plain, span_bytes

_TRAINING, _REQUIRES_GRAD = operator.itemgetter("training"), operator.attrgetter("requires_grad")
_chain = itertools.chain.from_iterable
_MOST_NAMED = 256


class Key(NamedTuple):
    structure: Hashable  # the nesting of the arguments, and all that is not a tensor
    tensors: tuple[Any, ...]  # shape, dtype and device; strides if mutated; strides and address if static
    aliasing: tuple[Any, ...]  # which arguments share memory, and how
    modes: tuple[Any, ...]  # grad, inference and autocast
    training: tuple[bool, ...]  # of each module
    gradients: tuple[Any, ...]  # with grad on: which parameters want a gradient, and which have one


class Call:
    """`args` and `kwargs` as they were given, and `key`, which is the default cache key."""

    __slots__ = ("args", "key", "kwargs", "names", "spec", "static", "tensors")
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    key: Key
    tensors: list[torch.Tensor]
    names: list[str]
    static: list[bool]
    spec: TreeSpec | None  # None for the usual call, with only tensors, by position

    def full_spec(self) -> TreeSpec:
        return self.spec or flatten((self.args, self.kwargs), [])

    def objects(self) -> list[tuple[str, Any]]:
        """Arguments that are keyed by identity. The tensors in them count as the model's own."""
        return [(type(value).__name__, value) for value in opaque(self.spec)]

    def learnable(self) -> list[tuple[str, torch.Tensor]]:
        """Static arguments in which backward leaves a gradient."""
        named = zip(self.names, self.tensors, self.static, strict=True)
        return [(name, tensor) for name, tensor, static in named if static and tensor.requires_grad and tensor.is_leaf]

    def strides(self) -> tuple[Any, ...]:
        return tuple(tensor.stride() for tensor in self.tensors)


class _Survey:
    """What the key needs of a model, or of an argument that holds one."""

    def __init__(self, root: Any) -> None:
        reach, self._root = Reach([("self", root)]), root  # held, so that its id stays its own
        self.modules = [vars(module) for module in reach.of_type(torch.nn.Module) if "training" in vars(module)]
        tensors = (tensor for tensor in reach.of_type(torch.Tensor) if tensor.is_leaf)
        self.learnable = [
            tensor for tensor in tensors if isinstance(tensor, torch.nn.Parameter) or tensor.requires_grad
        ]
        self._state = {id(storage): weakref.ref(storage) for storage in reach.storages.values()}

    def holds(self, storage: Any) -> bool:
        return (known := self._state.get(id(storage))) is not None and known() is storage


class Keys:
    """Makes calls' keys, from what is known of the model."""

    def __init__(self, target: Callable[..., Any], policy: Policy) -> None:
        self._target, self._policy = target, policy
        self._parameters = _parameter_names(target)
        self._names: dict[Hashable, list[str]] = {}
        self.mutated: set[str] = set()  # arguments that some call wrote
        self.survey()

    def survey(self) -> None:
        self._own = _Survey(self._target)
        self._of_arguments: dict[int, _Survey] = {}  # made at their next use

    def call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Call | None:
        """None if an argument is a kind of tensor that has no address to capture."""
        if forward_ad._current_level >= 0:
            raise Refusal("forward-mode gradients are on, and a replay carries no tangents")
        call = Call()
        call.args, call.kwargs = args, kwargs
        call.tensors = tensors = [value for value in args if isinstance(value, torch.Tensor)]
        call.spec = None
        if kwargs or len(tensors) != len(args):
            call.tensors = tensors = []
            call.spec = flatten((args, kwargs), tensors)
        if not all(map(is_plain, tensors)):
            return None
        structure = call.spec or len(args)
        call.names = self._names.get(structure) or self._name(structure, call)
        storages = [tensor.untyped_storage() for tensor in tensors]
        surveys = [self._own, *(self._surveyed(value) for _, value in call.objects())] if call.spec else [self._own]
        call.static = list(map(self._is_static, call.names, tensors, storages, itertools.repeat(surveys)))
        aliasing = _aliasing(call) if len(set(map(id, storages))) < len(storages) else ()
        grad = torch.is_grad_enabled()
        modes = grad, torch.is_inference_mode_enabled(), _autocast() if torch._C._is_any_autocast_enabled() else ()
        described = tuple(map(self._describe, call.names, tensors, call.static))
        training = tuple(map(_TRAINING, _chain([survey.modules for survey in surveys])))
        call.key = Key(structure, described, aliasing, modes, training, _gradients(surveys, call) if grad else ())
        return call

    def with_strides(self, call: Call) -> Key:
        """The call's key, now that more is known of which arguments are mutated."""
        return call.key._replace(tensors=tuple(map(self._describe, call.names, call.tensors, call.static)))

    def _surveyed(self, value: Any) -> _Survey:
        if id(value) not in self._of_arguments:
            self._of_arguments[id(value)] = _Survey(value)
        return self._of_arguments[id(value)]

    def _is_static(self, name: str, tensor: torch.Tensor, storage: Any, surveys: list[_Survey]) -> bool:
        """An argument that is part of the model's state cannot be copied: writes to either must show in both."""
        for survey in surveys:
            if survey.holds(storage):
                return True
        if (kind := self._policy.classify(name, tensor)) not in ("static", "copied"):
            raise ValueError(f"classify must return 'static' or 'copied', not {kind!r}.")
        return kind == "static"

    def _describe(self, name: str, tensor: torch.Tensor, static: bool) -> tuple[Any, ...]:
        if static:
            return tensor.shape, tensor.dtype, tensor.device, tensor.stride(), tensor.data_ptr()
        if name in self.mutated:
            return tensor.shape, tensor.dtype, tensor.device, tensor.stride()
        return tensor.shape, tensor.dtype, tensor.device

    def _name(self, structure: Hashable, call: Call) -> list[str]:
        if len(self._names) >= _MOST_NAMED:
            self._names.clear()
        names = [name for name, leaf in self.arguments(call) if not isinstance(leaf, Constant)]
        if not call.objects():  # the table would keep them alive
            self._names[structure] = names
        return names

    def arguments(self, call: Call) -> list[tuple[str, Any]]:
        (_, args), (_, kwargs) = call.full_spec().items
        named = [
            (self._parameters[at] if at < len(self._parameters) else f"args[{at}]", item) for at, item in args.items
        ]
        return [leaf for name, item in (*named, *kwargs.items) for leaf in leaves(item, name)]

    def text(self, call: Call) -> str:
        """The key, for a person."""
        described, parts = iter(call.key.tensors), []
        for name, leaf in self.arguments(call):
            parts.append(f"{name}={leaf!r}" if isinstance(leaf, Constant) else f"{name}: {_text(*next(described))}")
        grad, inference, autocast = call.key.modes
        parts += ["aliased"] * bool(call.key.aliasing)
        parts.append("inference mode" if inference else "grad" if grad else "no grad")
        parts += [f"autocast to {dtype_name(dtype)}" for _, dtype in autocast]
        parts += ["train" if any(call.key.training) else "eval"] * bool(call.key.training)
        parts += ["gradients not yet made"] * bool(grad and any(call.key.gradients[1]))
        return ", ".join(parts)


def _gradients(surveys: list[_Survey], call: Call) -> tuple[Any, ...]:
    """Backward makes a gradient that is None and adds to one that is not: two different graphs. An argument's goes to
    that very object, not to another at its address."""
    given = [tensor for _, tensor in call.learnable()] if any(call.static) else []
    learnable = [*_chain([survey.learnable for survey in surveys]), *given]
    wanted = tuple(map(_REQUIRES_GRAD, (*learnable, *call.tensors)))
    return wanted, tuple([tensor.grad is None for tensor in learnable]) if any(wanted) else (), *map(id, given)


def _text(shape: Any, dtype: torch.dtype, device: torch.device, strides: Any = None, address: Any = None) -> str:
    extras = f" strides {list(strides or ())}" * (strides is not None) + " static" * (address is not None)
    return f"{dtype_name(dtype)}{list(shape)}{' on the host' * (device.type == 'cpu')}{extras}"


def _autocast() -> tuple[Any, ...]:
    return tuple((kind, torch.get_autocast_dtype(kind)) for kind in ("cuda", "cpu") if torch.is_autocast_enabled(kind))


def _aliasing(call: Call) -> tuple[Any, ...]:
    """Groups of arguments that overlap, with their strides and distances. One static member makes all static."""
    by_storage: dict[int, list[int]] = {}
    for index, tensor in enumerate(call.tensors):
        by_storage.setdefault(id(tensor.untyped_storage()), []).append(index)
    groups = []
    for members in (group for indices in by_storage.values() for group in _overlapping(call.tensors, indices)):
        tensors, static = [call.tensors[index] for index in members], any(call.static[index] for index in members)
        first = span_bytes(tensors[0])[0]
        for index in members:
            call.static[index] = static
        same = [next(at for at, other in enumerate(tensors) if other is tensor) for tensor in tensors]
        layouts = [(span_bytes(tensor)[0] - first, tensor.stride()) for tensor in tensors]
        groups.append((tuple(members), tuple(same), tuple(layouts)))
    return tuple(groups)


def _overlapping(tensors: list[torch.Tensor], indices: list[int]) -> list[list[int]]:
    groups: list[list[int]] = []
    reached = -1
    for (start, stop), index in sorted((span_bytes(tensors[index]), index) for index in indices):
        if start >= reached:
            groups.append([])
        groups[-1].append(index)
        reached = max(reached, stop)
    return [group for group in groups if len(group) > 1]


def _parameter_names(target: Any) -> list[str]:
    target = getattr(target, "_orig_mod", target)  # under torch.compile
    try:
        parameters = inspect.signature(getattr(target, "forward", target)).parameters.values()
    except (TypeError, ValueError):
        return []
    return [each.name for each in parameters if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)]
