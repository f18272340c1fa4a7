"""The capture: the model's real Python, under a recorder that ends the segment at each unsafe operator."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch

from workbench.graphs.build.sharing import Transcript
from workbench.graphs.cuda.segments import Segment, SegmentCapturer
from workbench.graphs.errors import Refusal, first_line
from workbench.graphs.optrace.outcomes import Outcome
from workbench.graphs.optrace.recorder import Recorder
from workbench.graphs.planning.constants import READ, Derivation, Number
from workbench.graphs.planning.judge import Decision, Judge
from workbench.graphs.policy import Policy
from workbench.graphs.replay.steps import EagerStep, FunctionStep, Source, call_eagerly
from workbench.graphs.state.structure import flatten
from workbench.graphs.state.tensors import is_plain, whole
from workbench.graphs.state.tracer import paused
from workbench.records.plan import Op, Value

_UNSEEN = "launches past the dispatcher"
_DEFAULT_STREAM = (
    "a launch or a wait that is not a torch operator broke the capture {where}. A kernel launched with no stream goes "
    "to the default one, and the capture would drop it: pass torch.cuda.current_stream().cuda_stream, fetched at each "
    "call, or put it in an @eager function"
)
_NO_ROOM = "it has kernels that may write any tensor, and there is no room to copy them all for a trial"
_OLD_GRAPH = (
    ". If a loss or output of an earlier backward is still alive, autograd goes on using that call's stream: detach "
    "it. So it does if another transform has graphed a backward through these weights: call its reset()"
)


class Unsafe(Refusal):
    """The capture failed at an operator that no tag knew of. Another can succeed, with that operator eager."""

    def __init__(self, op: Op, message: str) -> None:
        super().__init__(f"the capture failed at {op}: {message}")
        self.name, self.message = op.name, message


class CaptureRecorder(Recorder):
    """`parts` are segments, with the position of their first operator, and eager steps, in order."""

    undoable = True  # whether the trial can undo a write that no operator declares
    derivation: Derivation  # of this trace's constants
    _constant: Number | None = None  # that the present operator reads

    def capture(
        self,
        capturer: SegmentCapturer,
        policy: Policy,
        transcript: Transcript | None,
        outcomes: list[Outcome],
        *call: Any,
    ) -> Any:
        """The eager functions do not run again: they have the `outcomes` that they had in the real call."""
        self.trace.captured, self._outcomes = True, iter(outcomes)
        self.parts: list[tuple[int, Segment] | EagerStep] = []
        self.judge, self.floating = Judge(self.trace.buffers, policy), set[Value]()
        self._capturer, self._transcript, self._start = capturer, transcript, 0
        self._decision = Decision(True, "")
        self.foreign = False  # whether anything was captured between the operators
        with capturer.session():
            capturer.begin()
            self._last_nodes = capturer.last_nodes()
            try:
                result = self.run(*call)
            except Exception as error:
                raise Refusal(self._why(error)) from error
            self._end_segment(None)
        return result

    def perform(self, op: Op, func: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        self._constant = self._known_number(op)
        op.traits += ("constant",) * (self._constant is not None)
        with paused():  # a policy is no part of the model
            self._decision = decision = self.judge.decide(op)
        if decision.refusal:
            self.trace.ops.append(op)
            raise Refusal(decision.refusal)
        if _is_custom(op) and not self.undoable:
            raise Refusal(_NO_ROOM)
        if self._capturer.broken():
            raise Refusal(self._broken(op))
        if self._capturer.dropping():
            raise Refusal(
                f"{op} runs on a stream that the capture has not joined, so it would be dropped. Fork that stream with "
                "side.wait_stream(torch.cuda.current_stream()), and join it again afterwards"
            )
        return self._fused(op, func, args, kwargs) if decision.fuse else self._eager(op, func, args, kwargs)

    def performed(self, op: Op, results: list[torch.Tensor]) -> None:
        if op.kind == "function" and (refusal := self.judge.decide(op).refusal):  # by what it returned
            raise Refusal(refusal)
        self.judge.follow(op, self._decision)
        if self._decision.fuse:
            return
        step, given = self.parts[-1], {value.buffer for value in op.inputs}
        assert isinstance(step, EagerStep)
        for value, tensor in zip(op.outputs, results, strict=True):
            if self.floats(value.buffer):
                self.floating.add(value)
                step.targets.append(value)
            else:
                step.targets.append(None if value.buffer in given else tensor.detach())
        self._start = len(self.trace.ops)
        self._capturer.begin()
        self._last_nodes = self._capturer.last_nodes()

    def floats(self, number: int) -> bool:
        buffer = self.trace.buffers[number]
        return number in self.judge.dynamic or (not buffer.on_device and buffer.origin == "operator")

    def source(self, tensor: torch.Tensor) -> Source:
        value = self.buffers.value(tensor)
        if not self.floats(value.buffer):
            return tensor.detach()  # the tensor itself would keep its autograd graph alive
        if value not in self.floating:
            raise Refusal("a view was made, past the dispatcher, of a tensor that has no fixed address")
        return value

    def _known_number(self, op: Op) -> Number | None:
        if op.name != READ:
            return None
        self._look_for_foreign()  # which may have written to it
        return None if self.foreign else self.derivation.number(op)

    def _fused(self, op: Op, func: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        if self._transcript is not None and op.kind == "operator":
            self._transcript.note(self.trace, self.buffers, self._start, op, (func, args, kwargs))
        self._look_for_foreign()
        try:
            result = self._run(func, args, kwargs)
        except torch.OutOfMemoryError:
            raise
        except RuntimeError as error:
            if op.kind != "operator":
                raise
            raise Unsafe(op, first_line(error)) from error
        if op.kind == "operator" and self._capturer.broken():
            raise Unsafe(op, "it launched or waited on another stream")
        self._last_nodes = self._capturer.last_nodes()
        return result

    def _run(self, func: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        return self._capturer.run(func, args, kwargs) if self._constant is None else self._constant

    def _look_for_foreign(self) -> None:
        self.foreign = self.foreign or self._capturer.last_nodes() != self._last_nodes

    def _eager(self, op: Op, func: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        if op.kind == "triton":
            raise Refusal(f"{op} is marked unsafe, but a Triton launch can only be kept eager by an @eager function")
        if "efficient_attention_backward" in op.name and op.arguments.get("dropout_p"):
            raise Refusal(f"{op} is marked unsafe, but outside a capture it cannot read the seed of a captured dropout")
        self._end_segment(op)
        tensors: list[torch.Tensor] = []
        if op.kind == "function":
            spec = self.flatten_arguments(args, kwargs, tensors)
        else:
            spec = flatten((args, kwargs), tensors)
        modes = _modes_now(self.device.type) if op.kind == "function" or "autocast" in op.traits else _below_autograd
        kind = FunctionStep if op.kind == "function" else EagerStep
        self.parts.append(kind(op, func, spec, [self.source(tensor) for tensor in tensors], modes))
        return (self.carry_out if op.kind == "function" else call_eagerly)(op, func, args, kwargs)

    def call_function(self, op: Op, func: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        step, tensors = self.parts[-1], list[torch.Tensor]()
        assert isinstance(step, FunctionStep)
        if (outcome := next(self._outcomes, None)) is None or outcome.error:
            raise Refusal(f"the eager function {op} raised an error, or did not run, in the call before the capture")
        self.flatten_arguments(args, kwargs, tensors)
        is_state = [self.trace.buffers[value.buffer].origin in ("state", "hidden") for value in op.inputs]
        written = [whole(storage) for storage, _ in outcome.storages] + [tensors[at] for at, _ in outcome.arguments]
        op.writes += [self.buffers.value(tensor) for tensor in written if is_plain(tensor)]
        given = [tensors[at].untyped_storage() for at, _ in outcome.arguments if is_state[at]]
        step.prepare(is_state, [*(storage for storage, _ in outcome.storages), *given])
        return outcome.repeat(tensors)

    def _end_segment(self, op: Op | None) -> None:
        if self._capturer.broken():
            raise Refusal(self._broken(op))
        self._look_for_foreign()
        if self.foreign and not self.undoable:
            raise Refusal(_NO_ROOM)
        try:
            if op is not None and self._capturer.forked():
                raise RuntimeError("it runs on a side stream")
            segment = self._capturer.end(run=op is not None)
        except RuntimeError as error:
            raise Refusal(f"the capture could not end at {op or 'the end of the call'}: {first_line(error)}") from error
        if segment.nodes and self._start == len(self.trace.ops):
            self.trace.ops.append(Op(_UNSEEN, "unseen"))
        if self._transcript is not None:
            self._transcript.hold(self.trace, self.buffers, self._start)
        self.parts.append((self._start, segment))

    def _why(self, error: Exception) -> str:
        if self._capturer.broken():
            return f"{self._broken(None)} ({first_line(error)})"
        return f"the capture raised {first_line(error)}".rstrip(".")

    def _broken(self, op: Op | None) -> str:
        last = self.trace.ops[-1] if self.trace.ops else None
        where = (
            " and ".join(f"{word} {each}" for word, each in (("after", last), ("before", op)) if each) or "at its start"
        )
        backward = any(each is not None and "backward" in each.traits for each in (last, op))
        return _DEFAULT_STREAM.format(where=where) + _OLD_GRAPH * backward


def _is_custom(op: Op) -> bool:
    return op.kind == "operator" and not op.name.startswith(("aten.", "prims.", "c10d.", "_c10d"))


@contextlib.contextmanager
def _below_autograd() -> Iterator[None]:
    """An operator was recorded after autograd and autocast had done their part."""
    with torch.no_grad(), torch._C._DisableAutocast():
        yield


def _modes_now(kind: str) -> Callable[[], Any]:
    autocast = torch.get_autocast_dtype(kind), torch.is_autocast_enabled(kind)
    return functools.partial(_modes, torch.is_inference_mode_enabled(), torch.is_grad_enabled(), kind, *autocast)


@contextlib.contextmanager
def _modes(inference: bool, grad: bool, kind: str, dtype: torch.dtype, autocast: bool) -> Iterator[None]:
    with torch.inference_mode(inference), torch.set_grad_enabled(grad), torch.autocast(kind, dtype, autocast):
        yield
