"""Every choice that the transform leaves to its user."""

from collections.abc import Hashable, Iterable
from typing import TYPE_CHECKING, Literal, TypeVar

from workbench.graphs.planning.tags import Tag, Tags, operator_name, tags
from workbench.records.plan import Op

if TYPE_CHECKING:
    import torch

    from workbench.graphs.replay.call import Call

_T = TypeVar("_T", bound="torch.Tensor")
_MARK = "_workbench_static"
FEWEST_WARM_UPS = 2  # the first call may initialise things, so it is never the one that is planned


def mark_static(tensor: _T) -> _T:
    """As an argument this tensor is read where it lies, and is never copied. If it moves, there is a new capture."""
    setattr(tensor, _MARK, True)
    return tensor


class Policy:
    """Set its options, or subclass it and override `can_fuse`, `classify` or `cache_key`.

    warm_ups: how many calls with one key run eagerly, and are compared, before the capture.
    unsafe: operators, or their names, to run eagerly. `self.tags` takes finer rules, for this policy alone.
    capture_collectives: put NCCL collectives in the graph.
    share_graphs: repeated regions with the same weights run one graph, at the cost of copying activations in and out.
    copy_weights: so do those with other weights, which are copied in too.
    borrow_outputs: return the graph's own output tensors and gradients, which the next call overwrites.
    branches: let operators that do not depend on each other run at once, where that measures faster.
    keep_faster: time some calls each way, and stay eager if that is faster.
    fold: replay random numbers with no prologue.
    """

    warm_ups = 8
    capture_collectives = copy_weights = borrow_outputs = False
    share_graphs = branches = keep_faster = fold = True
    tags = tags
    _unsafe: tuple[str, ...] = ()

    def __init__(self, *, warm_ups: int | None = None, unsafe: Iterable[object] = (), **switches: bool) -> None:
        for name, value in switches.items():
            if not isinstance(getattr(type(self), name, None), bool):
                raise TypeError(f"Policy has no option {name!r}.")
            setattr(self, name, value)
        self.warm_ups = self.warm_ups if warm_ups is None else warm_ups
        if self.warm_ups < FEWEST_WARM_UPS:
            raise ValueError(f"warm_ups must be at least {FEWEST_WARM_UPS}, not {self.warm_ups}.")
        self.tags = Tags(self.tags)
        self._unsafe = tuple(map(operator_name, (unsafe,) if isinstance(unsafe, str) else unsafe))
        for operator in self._unsafe:
            self.tags.unsafe(operator, "you marked it unsafe")

    def can_fuse(self, op: Op) -> Tag | bool:
        """Whether this call of an operator may be part of a graph. A `Tag` also gives the reason."""
        tag = self.tags.of(op)
        if tag.hazard == "collective" and self.capture_collectives:
            return Tag(True, "the policy captures collectives", "collective")
        return tag

    def classify(self, name: str, tensor: "torch.Tensor") -> Literal["static", "copied"]:
        """How a tensor argument reaches the graph: read where it lies, or copied to a buffer at each call."""
        marks = tensor.__dict__
        fixed = _MARK in marks or "_dynamo_static_input_type" in marks or type(tensor).__name__ == "Parameter"
        return "static" if fixed else "copied"

    def cache_key(self, call: "Call") -> Hashable:
        """Calls with equal keys, in the same host state, share a graph. Add any state that Python cannot see."""
        return call.key


class BackwardPolicy(Policy):
    """For the backward of a verified call. Its arguments are gradients, of which `forward` knows nothing."""

    def __init__(self, forward: Policy) -> None:
        inherited = ("share_graphs", "copy_weights", "branches", "keep_faster", "fold")
        super().__init__(warm_ups=FEWEST_WARM_UPS, **{name: getattr(forward, name) for name in inherited})
        self._forward, self.tags = forward, forward.tags

    def can_fuse(self, op: Op) -> Tag | bool:
        return self._forward.can_fuse(op)
