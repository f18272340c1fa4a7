"""The first replay, against eager on the same inputs and state. Only the eager call takes effect."""

from collections.abc import Iterator
from typing import Any

import torch

from workbench.graphs.build.assembly import flatten_result
from workbench.graphs.build.attempt import CapturedCall
from workbench.graphs.build.warm_up import WarmUp
from workbench.graphs.errors import ReplayError
from workbench.graphs.replay.call import Call
from workbench.graphs.state.compare import error
from workbench.graphs.state.reach import Reach
from workbench.graphs.state.snapshot import HostSnapshot, TensorSnapshot
from workbench.graphs.state.structure import TENSOR, TreeSpec, leaves
from workbench.graphs.state.tensors import dtype_name, version_of, whole
from workbench.records.plan import Trace
from workbench.records.tolerances import tolerance

Observation = dict[str, torch.Tensor]
_NOISE_FACTOR = 4


class Verification:
    """Replays twice, which shows how far atomics alone move the results, and undoes both."""

    def __init__(self, capture: CapturedCall, warm_up: WarmUp, call: Call) -> None:
        self._capture, self._call, self._reach = capture, call, warm_up.reach(call)
        self._snapshot: TensorSnapshot = warm_up.snapshot(self._reach, call)
        self._names = self._reach.names | {
            id(t.untyped_storage()): n for n, t in zip(call.names, call.tensors, strict=True)
        }
        self._failure, self.left_out = "", self._snapshot.left_out
        self.changed_state = False
        host, undrawn = HostSnapshot(self._reach), self._snapshot.generator_states()
        try:
            self._spec, self._replayed, self._drawn = self._replay(host)
            self._noise = {name: error(self._replayed.get(name), t) for name, t in self._replay(host)[1].items()}
            self.changed_state |= self._drawn != undrawn
        except ReplayError as failure:
            self._failure = str(failure)
        self._versions = list(map(version_of, self._reach.tensors.values()))

    def _replay(self, host: HostSnapshot) -> tuple[TreeSpec, Observation, list[bytes]]:
        changed = None
        try:
            result = self._capture.program.run(self._call.tensors)
            spec, seen = self._observe(result, changed := self._snapshot.changed())
            return spec, {name: tensor.clone() for name, tensor in seen.items()}, self._snapshot.generator_states()
        finally:
            host.restore()
            self._snapshot.restore(changed)

    def _observe(self, result: Any, changed: list[int]) -> tuple[TreeSpec, Observation]:
        spec, seen = _named(result, "its result", self._reach)
        for slot, _, _ in self._capture.program.published:
            seen |= _named(slot.now(), slot.name, self._reach)[1]
        for key in changed:
            self.changed_state = True
            storage, dtype, copy = self._snapshot.kept[key]
            seen[self._name(key)] = whole(storage, dtype).to(copy.device)
        return spec, seen

    def _name(self, key: int) -> str:
        return f"the memory of {self._names.get(key, f'tensor {key:#x}')}"

    def mismatch(self, result: Any, eager: Trace) -> str:
        """After the eager call: how the replay differed from it, or nothing."""
        if self._failure:
            return self._failure
        self.changed_state |= list(map(version_of, self._reach.tensors.values())) != self._versions
        spec, expected = self._observe(result, self._snapshot.changed())
        if spec != self._spec:
            return "the replay's result has another structure than eager's, or other values on the host"
        allowed = _tolerance(self._capture.plan.trace, eager, expected)
        for name, got, wanted in self._pairs(expected):
            limit = allowed if wanted is not None and (wanted.is_floating_point() or wanted.is_complex()) else 0.0
            if not (distance := error(wanted, got)) <= limit + _NOISE_FACTOR * self._noise.get(name, 0.0):
                return (
                    f"its first replay differs from eager in {name}, by {distance:.2g} of its scale. A host value, "
                    "seed or branch may change from call to call, or a kernel may be launched on another stream"
                )
        if self._drawn != self._snapshot.generator_states():
            return "its first replay leaves a random generator in another state than eager does"
        return ""

    def _pairs(self, expected: Observation) -> Iterator[tuple[str, torch.Tensor | None, torch.Tensor | None]]:
        """Memory that only one side changed is compared with what it held before."""
        before = {self._name(key): kept for key, kept in self._snapshot.kept.items()}
        for name in expected | self._replayed:
            unchanged = whole(before[name][2].untyped_storage(), before[name][1]) if name in before else None
            yield name, self._replayed.get(name, unchanged), expected.get(name, unchanged)


def _named(value: Any, name: str, reach: Reach) -> tuple[TreeSpec, Observation]:
    tensors: list[torch.Tensor] = []
    spec = flatten_result(value, tensors, reach)
    names = [place for place, leaf in leaves(spec, name) if leaf is TENSOR]
    return spec, {place: tensor.detach() for place, tensor in zip(names, tensors, strict=True)}


def _tolerance(captured: Trace, eager: Trace, expected: Observation) -> float:
    """Rounding can differ where a copy has other strides, or where a model takes another path in a capture."""
    same = [(op.name, [v.strides for v in op.inputs]) for op in captured.ops if op.kind != "unseen"] == [
        (op.name, [v.strides for v in op.inputs]) for op in eager.ops
    ]
    dtypes = {value.dtype for op in captured.ops for value in op.outputs}
    dtypes |= {dtype_name(tensor.dtype) for tensor in expected.values()}
    return max((tolerance(dtype, same_kernels=same) for dtype in dtypes), default=0.0)
