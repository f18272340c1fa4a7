"""Runs the model's real Python once, and writes down each operator."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch._guards import CompileContext

from workbench.graphs.optrace.autocast_notes import AutocastNotes, without_debugger
from workbench.graphs.optrace.autocasting import autocast_rules
from workbench.graphs.optrace.buffers import Buffers
from workbench.graphs.optrace.describe import bind, contents, decompose, plain, schema_of, whereabouts, written_names
from workbench.graphs.optrace.dispatch import Functions, operators
from workbench.graphs.optrace.eager_functions import active
from workbench.graphs.optrace.outcomes import OutcomeLog
from workbench.graphs.optrace.result_copies import Copies
from workbench.graphs.optrace.triton_launches import watch_launches
from workbench.graphs.state.dependencies import Contents
from workbench.graphs.state.reach import Reach, Slot
from workbench.graphs.state.structure import Constant, TreeSpec, flatten, leaves, opaque, rebuild, tensors_in
from workbench.graphs.state.tensors import USUAL_TENSORS, is_plain
from workbench.graphs.state.tracer import ReadTracer, paused, untraced
from workbench.records.plan import Op, OpKind, Origin, Trace

_READS_VALUES = {"tolist", "numpy", "__array__", "__repr__", "__format__", "__reduce_ex__"}
_READS_SIZES = {"shape", "size", "__len__", "numel", "nelement", "nbytes", "stride"}
_READS_ADDRESS = {"data_ptr", "untyped_storage", "__dlpack__", "__cuda_array_interface__"}
# Torch itself reads the values of their integer tensors, from this argument on, and no operator shows it.
_READS_INTEGERS = dict.fromkeys(("tensor_split", "_pack_padded_sequence", "_pad_packed_sequence"), 1) | {"ctc_loss": 2}
_READS_INTEGERS |= dict.fromkeys(("lstm", "gru", "rnn_tanh", "rnn_relu"), 1)
_READS_ITEMS = {"tensor", "as_tensor", "asarray", "new_tensor"}  # of a list of tensors
_PASSED = ("profiler", "prim")


class Recorder:
    """Subclasses change `perform`, which carries an operator out."""

    def __init__(
        self,
        device: torch.device,
        reach: Reach,
        arguments: Mapping[str, tuple[torch.Tensor, bool]],
        before: Buffers | None = None,
        casts: Mapping[str, torch.Tensor] | None = None,
    ) -> None:
        """`arguments` gives each tensor by name, and whether it is static. `casts` are autocast's, of weights."""
        known: dict[int, tuple[Origin, str]] = {key: ("state", name) for key, name in reach.names.items()}
        self.casts = casts or {}
        known |= {id(cast.untyped_storage()): ("state", name) for name, cast in self.casts.items()}
        for name, (tensor, static) in reversed(list(arguments.items())):
            known[id(tensor.untyped_storage())] = ("state" if static else "input"), name
        self.device, self.reach, self.trace = device, reach, Trace(device=device.type)
        self.buffers = Buffers(self.trace, device, known, before)
        self.generators: list[torch.Generator] = []
        self.refused: Mapping[str, str] = {}  # operators at which a capture failed
        self.watched: Callable[[int], bool] | None = None  # buffers whose size Python must not read
        self.refusal = ""  # what the trace cannot show
        self.tracer: ReadTracer | None = None  # follows the Python too
        self.autocast_notes = AutocastNotes()
        self.log: OutcomeLog | None = None
        self.copies = Copies()
        self._task = torch._C._current_graph_task_id()  # the call may itself be made in a backward
        self._mode: Any = None
        self._busy = False  # in our own code, whose operators are not the model's
        self._inside: Op | None = None  # the eager function that is running
        self.arguments = [self.buffers.value(tensor) for tensor, _ in arguments.values()]

    @functools.cached_property
    def _modules(self) -> dict[int, str]:
        names = {id(slot.value): slot.name.removeprefix("self.") for slot in reversed(self.reach.slots)}
        return names | {id(self.reach.roots[0].value): ""}

    def _enter_model(self, target: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        if self.tracer or self.autocast_notes.may_trace:
            return without_debugger(self._run_model, target, args, kwargs)
        return self._run_model(target, args, kwargs)

    def _run_model(self, target: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        self._mode = operators(self._unfollowed if self.tracer else self._operator)
        try:
            looking = Functions(self._look) if self.watched else contextlib.nullcontext()
            with self._settings(), self._mode, looking, self.tracer or contextlib.nullcontext(), self.autocast_notes:
                return target(*args, **kwargs)
        finally:
            self._mode = None
            self.buffers.close()

    run = _enter_model

    def perform(self, op: Op, func: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        return self.carry_out(op, func, args, kwargs)

    def performed(self, op: Op, results: list[torch.Tensor]) -> None:
        """The operator is now the last of the trace, with its outputs."""

    def carry_out(self, op: Op, func: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        if op.kind != "function":
            return func(*args, **kwargs)
        result = self.call_function(op, func, args, kwargs)
        # It may return an argument in one call and a tensor of its own in the next, so the graphs read a copy.
        tensors: list[torch.Tensor] = []
        spec = flatten(result, tensors)
        return rebuild(spec, (self.copies.make(op.name, tensor) for tensor in tensors))

    def call_function(self, op: Op, func: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        def run() -> Any:
            self._busy, self._inside = False, op
            try:
                return func(*args, **kwargs)
            finally:
                self._busy, self._inside = True, None

        if not (self.log or self.tracer):
            return run()
        tensors: list[torch.Tensor] = []
        reach = Reach([("function", func), ("arguments", opaque(self.flatten_arguments(args, kwargs, tensors)))])
        changes = self.tracer.dependencies.changes_so_far() if self.tracer else []
        if set_before := [each for each in changes if _can_reach(reach, each.slot)]:
            self.refusal = f"the eager function {op} can reach {set_before[0].name}, which replay sets only at its end"
        return self.log.run(run, reach, tensors) if self.log else run()

    def function(self, function: Callable[..., Any], reason: str, args: Any, kwargs: Any) -> Any:
        """A function that was decorated with `eager`."""
        if self._busy or self._inside:
            return function(*args, **kwargs)
        self.autocast_notes.needed = True  # it may call other operators next time
        with self._own_work(), paused():
            tensors: list[torch.Tensor] = []
            found = leaves(self.flatten_arguments(args, kwargs, tensors), "")
            arguments = {f"argument{name[3:]}": _shown(leaf) for name, leaf in found if isinstance(leaf, Constant)}
            name = getattr(function, "__qualname__", type(function).__name__).rpartition("<locals>.")[2]
            op = self._describe(name, "function", arguments | {"@reason": reason}, tensors, [])
            return self._step(op, function, args, kwargs)

    def flatten_arguments(self, args: Any, kwargs: Any, tensors: list[torch.Tensor]) -> TreeSpec:
        """Of an eager function. It is given the model's own lists and objects themselves, as they are at each call."""
        return flatten((args, kwargs), tensors, keeps=lambda value: id(value) in self.reach.objects)

    def launch(self, name: str, arguments: dict[str, Any], launch: Callable[[], Any]) -> Any:
        """A Triton kernel. It may write any tensor that it is given."""
        if self._busy:
            return launch()
        with self._own_work():
            tensors = tensors_in(list(arguments.values()))
            if self._inside:
                self._note_inside(tensors, [])
                return launch()
            return self._step(self._describe(name, "triton", plain(arguments), tensors, tensors), launch, (), {})

    def _unfollowed(self, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Only a custom operator can run the model's Python."""
        handle = self._operator
        return untraced(handle, func, args, kwargs) if func.namespace == "aten" else handle(func, args, kwargs)

    def _operator(self, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self._busy or func.namespace in _PASSED or CompileContext.try_get() is not None:
            return func(*args, **kwargs)
        schema = schema_of(func)
        bound = bind(schema, args, kwargs)
        tensors = tensors_in(list(bound.values()))
        if any(type(tensor) not in USUAL_TENSORS and hasattr(tensor, "__tensor_flatten__") for tensor in tensors):
            return NotImplemented  # a wrapper, such as DTensor: its operators on plain tensors come back here
        if schema.composite and all(map(is_plain, tensors)):  # a nested tensor may have a kernel of its own
            with self._mode:
                return decompose(func, args, kwargs)
        with self._own_work():
            written = tensors_in([bound.get(name) for name in written_names(schema, bound)])
            if (generator := bound.get("generator")) is not None:
                self.generators.append(generator)
            if self._inside:
                result = func(*args, **kwargs)
                self._note_inside(written, tensors_in(result), tensors)
                return result
            arguments = {name: plain(value) for name, value in bound.items()}
            if schema.name == "aten.lift_fresh.default" and args[0].device.type == "cpu":
                self.buffers.value(args[0], "constant")
                arguments["data"] = contents(args[0])
            op = self._describe(schema.name, "operator", arguments, tensors, written)
            op.traits += schema.traits + self._traits(op, bound, schema.returns_tensors)
            op.traits += ("autocast",) * (torch._C._is_any_autocast_enabled() and autocast_rules(func) is not None)
            return self._step(op, func, args, kwargs)

    def _traits(self, op: Op, bound: dict[str, Any], returns_tensors: bool) -> tuple[str, ...]:
        hosted = [value for value in op.inputs if not self.trace.buffers[value.buffer].on_device]
        if op.inputs and not hosted and bound.get("device") is None and bound.get("generator") is None:
            return ()
        constant = all(not value.shape and self.trace.buffers[value.buffer].origin == "constant" for value in hosted)
        place = bound.get("device") or ("cpu" if returns_tensors and not op.inputs else None)
        arrives = place is not None and _same_device(torch.device(place), self.device)
        seen = {
            "host-scalar": bool(hosted) and constant,
            "to-device": arrives,
            "to-host": place is not None and not arrives,
            "own-generator": bound.get("generator") is not None,
        }
        return tuple(trait for trait, present in seen.items() if present)

    def _describe(self, name: str, kind: OpKind, arguments: Any, tensors: Any, written: Any) -> Op:
        module, place = whereabouts(self._modules)
        inputs = [self.buffers.value(tensor) for tensor in tensors if is_plain(tensor)]
        writes = [self.buffers.value(tensor) for tensor in written if is_plain(tensor)]
        traits = ("backward",) * (torch._C._current_graph_task_id() != self._task)
        traits += ("not-strided",) * (len(inputs) < len(tensors))
        return Op(name, kind, arguments, inputs, writes, [], traits, module, place, self.refused.get(name, ""))

    def _step(self, op: Op, func: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        result = self.perform(op, func, args, kwargs)
        results = self._returned(op, result) if op.kind == "function" else tensors_in(result)
        results = [tensor for tensor in results if is_plain(tensor)]
        op.outputs = [self.buffers.value(tensor, "operator") for tensor in results]
        self.trace.ops.append(op)
        if op.writes and not self.trace.captured:
            self._follow_writes(op)
        self.performed(op, results)
        return result

    def _follow_writes(self, op: Op) -> None:
        if function := self.copies.follow(self.buffers.storage(value.buffer) for value in op.writes):
            self.refusal = (
                f"{op} writes memory that the eager function {function} returned and that is in use elsewhere, but "
                "the graphs would work on a copy. Make the write inside that function, or return a clone"
            )

    def _returned(self, op: Op, result: Any) -> list[torch.Tensor]:
        tensors: list[torch.Tensor] = []
        found = [leaf for _, leaf in leaves(flatten(result, tensors), "")]
        op.traits += ("returns-number",) * any(isinstance(leaf, Constant) and leaf.value is not None for leaf in found)
        op.traits += ("needs-grad",) * any(tensor.grad_fn is not None for tensor in tensors)
        return tensors

    def _note_inside(self, written: Any, results: Any, given: Any = ()) -> None:
        """An eager function's own operators may differ from call to call. Only what they write and make matters."""
        assert self._inside
        for tensor in filter(is_plain, given):
            self.buffers.value(tensor, "inside" if tensor.device.type == "cpu" != self.device.type else "unseen")
        values = [self.buffers.value(tensor) for tensor in written if is_plain(tensor)]
        self._inside.writes += [value for value in values if self.trace.buffers[value.buffer].origin != "inside"]
        for tensor in filter(is_plain, results):
            self.buffers.value(tensor, "inside")

    def _look(self, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Python can learn a tensor's size, or a host tensor's values, with no operator."""
        name = getattr(func.__self__ if getattr(func, "__name__", "") == "__get__" else func, "__name__", "")
        for tensor in () if self._busy or self._inside else _looked_at(name, args, kwargs):
            with self._own_work():
                self._note_look(name, tensor)
        return func(*args, **kwargs)

    def _note_look(self, name: str, tensor: torch.Tensor) -> None:
        assert self.watched
        if not is_plain(tensor) or (number := self.buffers.number(tensor)) is None:
            return
        buffer = self.trace.buffers[number]
        values = not buffer.on_device if name in _READS_ADDRESS else name not in _READS_SIZES
        if (values and buffer.origin != "constant") or self.watched(number):
            owner = "torch" if name in _READS_INTEGERS or name in _READS_ITEMS else "Tensor"
            op = self._describe(f"{owner}.{name}", "python", {}, [tensor], [])
            op.traits += ("reads-values",) * values
            self._step(op, lambda: None, (), {})

    @contextlib.contextmanager
    def _own_work(self) -> Iterator[None]:
        self._busy = True
        try:
            yield
        finally:
            self._busy = False

    @contextlib.contextmanager
    def _settings(self) -> Iterator[None]:
        """Backward runs on this thread, which alone may end the capture.
        And `torch.tensor(data, device=...)` is made to show its upload, which it otherwise hides."""
        watch_launches()
        lifting = torch._C._only_lift_cpu_tensors()
        torch._C._set_only_lift_cpu_tensors(True)
        active.recorder = self
        try:
            with torch.autograd.set_multithreading_enabled(False):
                yield
        finally:
            active.recorder = None
            torch._C._set_only_lift_cpu_tensors(lifting)


def _looked_at(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[torch.Tensor]:
    if name in _READS_INTEGERS:
        given = tensors_in([*args[_READS_INTEGERS[name] :], *kwargs.values()])
        return [tensor for tensor in given if not (tensor.is_floating_point() or tensor.is_complex())]
    if name in _READS_ITEMS:
        return tensors_in([each for each in (*args, *kwargs.values()) if not isinstance(each, torch.Tensor)])
    looks = name in _READS_VALUES or name in _READS_SIZES or name in _READS_ADDRESS
    return [each for each in args[:1] if looks and isinstance(each, torch.Tensor)]


def _can_reach(reach: Reach, slot: Slot) -> bool:
    if isinstance(slot.owner, Contents):
        return id(slot.owner.container) in reach.objects
    return any(each.owner is slot.owner and each.key == slot.key for each in reach.slots)


def _shown(constant: Constant) -> Any:
    return repr(constant) if constant.opaque and isinstance(constant.value, list | dict) else plain(constant.value)


def _same_device(place: torch.device, device: torch.device) -> bool:
    return place.type == device.type and place.index in (None, device.index)
