"""Decides operator by operator, from what came before only, so that a capture can ask as it goes."""

from dataclasses import dataclass

from workbench.graphs.planning.tags import Tag, reads_value
from workbench.graphs.policy import Policy
from workbench.records.plan import Buffer, Op

# They write into a tensor, or a copy of it, whose size does not depend on their other inputs.
_SCATTERS = ("index_put", "_index_put_impl", "index_add", "index_copy", "index_fill", "scatter", "masked_scatter")
# Their arguments, or the choice to call them at all, come from the size that their input had at the time.
_SIZED = ("slice", "alias", "squeeze", "squeeze_", "narrow", "diagonal")
_SIZE_ARGUMENTS = {"size", "shape", "sizes", "split_size", "split_sizes", "repeats", "output_size", "out"}
_TRANSFERS = ("aten.copy_", "aten._to_copy", "aten._foreach_copy_")
_KEPT = ("input", "state", "hidden")


@dataclass(frozen=True)
class Decision:
    fuse: bool
    reason: str
    refusal: str = ""  # why no part of the call can be replayed
    dynamic: bool = False  # the sizes of its results depend on the data
    certain: bool = False  # the refusal holds whatever path the model takes while it is captured


class Judge:
    def __init__(self, buffers: list[Buffer], policy: Policy) -> None:
        self._buffers, self._policy = buffers, policy
        self.dynamic: dict[int, str] = {}  # buffers whose size depends on the data, and the operator that began it
        self._no_backward = ""

    def decide(self, op: Op) -> Decision:
        tag = self._policy.tags.of(op)
        source = next((self.dynamic[value.buffer] for value in op.inputs if value.buffer in self.dynamic), "")
        dynamic = bool(source) or tag.hazard == "dynamic-shape"
        lasting = self._unrepeatable(op, tag)
        if refusal := lasting or self._steering(op, tag, source):
            return Decision(False, refusal, f"{op}: {refusal}", dynamic, certain=bool(lasting))
        if source:
            return Decision(False, f"the size of its input depends on the data, since {source}", dynamic=True)
        if reason := (tag.reason if dynamic else self._obstacle(op)):
            return Decision(False, reason, dynamic=dynamic)
        choice = self._policy.can_fuse(op)
        if isinstance(choice, Tag):
            return Decision(choice.safe, choice.reason)
        own = f"{type(self._policy).__name__}.can_fuse said {'yes' if choice else 'no'}"
        return Decision(bool(choice), tag.reason if bool(choice) == tag.safe else own)

    def follow(self, op: Op, decision: Decision) -> None:
        """Takes note of the operator's results."""
        if "needs-grad" in op.traits:
            self._no_backward = f"backward would pass through the eager function {op}, as it ran during capture"
        if not decision.dynamic:
            return
        self._no_backward = self._no_backward or f"backward would keep the sizes that {op} gave during capture"
        inherited = [self.dynamic[value.buffer] for value in op.inputs if value.buffer in self.dynamic]
        if op.family.removeprefix("aten.").startswith(_SCATTERS) and op.inputs[0].buffer not in self.dynamic:
            return
        given = {value.buffer for value in op.inputs}
        for value in op.outputs:
            if value.shape and value.buffer not in given:
                self.dynamic[value.buffer] = inherited[0] if inherited else str(op)

    def _steering(self, op: Op, tag: Tag, source: str) -> str:
        """Replay runs no Python, so nothing that Python learned from a tensor may matter."""
        reads = tag.hazard == "host-read" or (not tag.safe and reads_value(op))  # to run it eagerly is no cure
        if reads or (op.kind == "python" and "reads-values" in op.traits):
            return "it hands a tensor's value to Python, which may steer by it, and replay runs no Python"
        if source and op.kind in ("python", "triton"):
            return f"Python reads a size that depends on the data, since {source}"
        if source and op.kind == "operator" and _takes_sizes(op):
            return f"its arguments hold a size that depends on the data, since {source}"
        return self._no_backward if "backward" in op.traits else ""

    def _unrepeatable(self, op: Op, tag: Tag) -> str:
        for buffer in (self._buffers[value.buffer] for value in op.inputs):
            if buffer.moved:
                return (
                    f"the storage of {buffer.name or 'a tensor that it reads'} is freed and allocated again in each "
                    "call, as FSDP does with parameters, so it has no fixed address"
                )
            if buffer.origin == "carried":
                return "it reads a tensor that the call before left behind (rebound state); update it with copy_"
            if buffer.origin == "inside":
                return "it reads a tensor that an eager function made and did not return"
        origins = {self._buffers[value.buffer].origin for value in op.writes}
        if "constant" in origins:
            return "it changes a host tensor that was made from Python data"
        if "inplace_view" in op.traits and origins.intersection(_KEPT) and op.family != "aten.detach_":
            return "it changes the shape or storage of a tensor that outlives the call"
        if "not-strided" in op.traits:
            return "it uses a sparse or nested tensor, or the zero derivative of sgn, which has no single address"
        if "backward" in op.traits and tag.hazard == "collective":
            return (
                "it is a collective launched by a backward hook, as DDP's and FSDP's are; their reducers keep state "
                "on the host and on the stream where they were built. Reduce the gradients after backward instead"
            )
        return ""

    def _obstacle(self, op: Op) -> str:
        """What no policy can put in a graph."""
        if op.kind == "function":
            return str(op.arguments.get("@reason") or "it is decorated with @eager")
        if op.refused:
            return f"a capture failed at it: {op.refused}"
        if op.family == "aten.lift_fresh":
            return ""
        on_device = [self._buffers[value.buffer].on_device for value in op.inputs]
        if "to-host" in op.traits or (on_device and not any(on_device) and "to-device" not in op.traits):
            return "it copies to the host" if any(on_device) else "it runs on the host"
        baked = "host-scalar" in op.traits and op.family not in _TRANSFERS
        return "" if all(on_device) or baked else "it moves data between the host and the GPU"


def _takes_sizes(op: Op) -> bool:
    named = any(op.arguments.get(name) is not None for name in _SIZE_ARGUMENTS)
    return named or op.family.removeprefix("aten.") in _SIZED
