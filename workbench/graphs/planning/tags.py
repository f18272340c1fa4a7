"""Which operators a graph can hold, and why not. Torch's own tags are too coarse, so rules look at arguments."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from workbench.records.plan import Op

Hazard = Literal["host-read", "dynamic-shape", "collective"]


@dataclass(frozen=True)
class Tag:
    """A verdict on one call of an operator. It is true if the call is safe to capture."""

    safe: bool
    reason: str
    hazard: Hazard | None = None

    def __bool__(self) -> bool:
        return self.safe


Rule = Callable[[Op], Tag | None]
When = Callable[[Op], object]


class Tags:
    """Rules by operator. The newest that applies decides, and then those of `parent`."""

    def __init__(self, parent: "Tags | None" = None) -> None:
        self._parent = parent
        self._rules: dict[str, list[Rule]] = {}

    def add(self, operator: object, rule: Rule) -> None:
        """`operator` is a torch operator, or its name with or without the overload, or `namespace.*`."""
        self._rules.setdefault(operator_name(operator), []).insert(0, rule)

    def safe(self, operator: object, reason: str, *, when: When | None = None) -> None:
        self._add(operator, Tag(True, reason), when)

    def unsafe(self, operator: object, reason: str, *, when: When | None = None, hazard: Hazard | None = None) -> None:
        self._add(operator, Tag(False, reason, hazard), when)

    def of(self, op: Op) -> Tag:
        return self._of(op, names_of(op))

    def _of(self, op: Op, names: tuple[str, ...]) -> Tag:
        for name in names if self._rules else ():
            for rule in self._rules.get(name, ()):
                if (tag := rule(op)) is not None:
                    return tag
        return self._parent._of(op, names) if self._parent else _by_traits(op)

    def _add(self, operator: object, tag: Tag, when: When | None) -> None:
        self.add(operator, lambda op: tag if when is None or when(op) else None)


def names_of(op: Op) -> tuple[str, str, str]:
    """Those by which a rule may know it, the narrowest first."""
    return op.name, op.family, f"{op.name.partition('.')[0]}.*"


def operator_name(operator: Any) -> str:
    """A `torch.library.custom_op` keeps its name in `_qualname`; other operators print theirs."""
    if not isinstance(operator, str) and not type(operator).__module__.startswith(("torch._ops", "torch._library")):
        raise TypeError(
            f"{operator!r} is not an operator. Give one of torch.ops or its name, such as 'aten.sort'; "
            "to keep a Python function eager, decorate it with workbench.graphs.eager."
        )
    return str(getattr(operator, "__dict__", {}).get("_qualname", operator)).replace("::", ".")


_READ = Tag(False, "it hands a tensor's value to Python", "host-read")
_SHAPE = "the size of its result depends on the data, so the host waits for it"


def reads_value(op: Op) -> bool:
    """One that may differ from call to call."""
    return ("data_dependent_output" in op.traits or "returns-number" in op.traits) and "constant" not in op.traits


def _by_traits(op: Op) -> Tag:
    if reads_value(op):
        return _READ
    if "constant" in op.traits:
        return Tag(True, "it reads a constant, so the capture is given the number that eager read")
    if "dynamic_output_shape" in op.traits:
        return Tag(False, _SHAPE, "dynamic-shape")
    if "cudagraph_unsafe" in op.traits:
        return Tag(False, "its author tagged it cudagraph_unsafe")
    if "own-generator" in op.traits:
        return Tag(False, "it draws from a generator of its own, which the graph does not advance")
    return Tag(True, "it only launches work on the current stream")


def _masked(op: Op) -> bool:
    count = sum(index is not None for index in op.arguments.get("indices", ()))
    return any(index.dtype in ("bool", "uint8") for index in op.inputs[1 : 1 + count])


def _fills_by_mask(op: Op) -> bool:
    """Torch turns `x[mask] = 0` into masked_fill, if the number is still on the host."""
    return len(op.inputs) == 3 and not op.arguments.get("accumulate") and "host-scalar" in op.traits


def _built_in() -> Tags:
    known = Tags()
    for name in ("nonzero", "masked_select", "bincount", "unique_dim", "unique_consecutive", "_unique", "_unique2"):
        known.unsafe(f"aten.{name}", _SHAPE, hazard="dynamic-shape")
    known.safe("aten.index", "integer indices fix the size of its result")
    known.unsafe("aten.index", f"it indexes by a mask: {_SHAPE}", when=_masked, hazard="dynamic-shape")
    known.safe("aten.repeat_interleave", "output_size is given", when=lambda op: op.arguments.get("output_size"))
    for name in ("index_put", "index_put_", "_index_put_impl_"):
        reason = "it assigns through a mask, which the host has to count"
        known.unsafe(f"aten.{name}", reason, when=lambda op: _masked(op) and not _fills_by_mask(op))
    for name in ("_linalg_eigh", "linalg_eig", "_linalg_eigvals", "_linalg_svd", "linalg_pinv", "_linalg_check_errors"):
        known.unsafe(f"aten.{name}", "the host reads the solver's status back")
    known.unsafe("aten.linalg_matrix_exp", "the host reads a norm back to choose the series")
    known.unsafe("aten._ctc_loss", "it reads the lengths on the host")
    for space in ("c10d", "_c10d_functional", "c10d_functional", "_c10d_functional_autograd", "_dtensor"):
        reason = "it is a collective, which stays eager unless Policy(capture_collectives=True)"
        known.unsafe(f"{space}.*", reason, hazard="collective")
    for name in ("barrier", "monitored_barrier_", "recv_any_source_"):
        known.unsafe(f"c10d.{name}", "the host waits in it for the other ranks")
    return known


tags = Tags(_built_in())
