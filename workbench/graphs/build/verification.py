"""The first replay, against eager on the same inputs and state. Only the eager call takes effect."""

from collections.abc import Iterator
from typing import Any

import torch

from workbench.graphs.build.assembly import flatten_result
from workbench.graphs.build.attempt import CapturedCall
from workbench.graphs.build.warm_up import WarmUp
from workbench.graphs.errors import ReplayError
from workbench.graphs.replay.call import Call
from workbench.graphs.state.reach import Reach
from workbench.graphs.state.snapshot import HostSnapshot, TensorSnapshot
from workbench.graphs.state.structure import TENSOR, TreeSpec, leaves
from workbench.graphs.state.tensors import as_bits, version_of, whole
from workbench.records.plan import Trace

Observation = dict[str, torch.Tensor]
# Of the norm. Rounding can differ where a copy has other strides, or where a model takes another path in a capture.
_ALLOWED = {"bfloat16": 4e-2, "float16": 5e-3, "float32": 2e-5, "float64": 1e-10}
_TF32 = 2e-3
_NOISE_FACTOR = 4
# Measuring a difference takes a dozen kinds of kernel, and the GPU loads each at its first use. The host is sooner.
_MEASURED_ON_HOST_BYTES = 16 << 20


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
            self._noise = {name: _distance(self._replayed.get(name), t) for name, t in self._replay(host)[1].items()}
            self.changed_state |= self._drawn != undrawn
        except ReplayError as error:
            self._failure = str(error)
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
        allowed = max(_allowances(self._capture.plan.trace, eager, expected), default=0.0)
        for name, got, wanted in self._pairs(expected):
            limit = allowed if wanted is not None and (wanted.is_floating_point() or wanted.is_complex()) else 0.0
            if not (distance := _distance(got, wanted)) <= limit + _NOISE_FACTOR * self._noise.get(name, 0.0):
                return (
                    f"its first replay differs from eager in {name}, by {distance:.2g} of the norm. A host value, seed "
                    "or branch may change from call to call, or a kernel may be launched on another stream"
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


def _allowances(captured: Trace, eager: Trace, expected: Observation) -> Iterator[float]:
    """The same operators on the same strides give the same bits, so then next to nothing is allowed."""
    same = [(op.name, [v.strides for v in op.inputs]) for op in captured.ops if op.kind != "unseen"] == [
        (op.name, [v.strides for v in op.inputs]) for op in eager.ops
    ]
    dtypes = {value.dtype for op in captured.ops for value in op.outputs}
    dtypes |= {str(tensor.dtype).removeprefix("torch.") for tensor in expected.values()}
    for dtype in dtypes & _ALLOWED.keys():
        yield _ALLOWED[dtype] / (10 if same else 1)
    yield 1e-6 if same or "float32" not in dtypes else _TF32


def _distance(got: torch.Tensor | None, wanted: torch.Tensor | None) -> float:
    if got is None or wanted is None or (got.shape, got.dtype) != (wanted.shape, wanted.dtype):
        return float("inf")
    got = got.to(wanted.device)
    if torch.equal(as_bits(got), as_bits(wanted)):
        return 0.0
    if wanted.nbytes <= _MEASURED_ON_HOST_BYTES:
        got, wanted = got.cpu(), wanted.cpu()
    wide = torch.complex128 if wanted.is_complex() else torch.float64 if wanted.element_size() > 4 else torch.float32
    a, b = got.to(wide), wanted.to(wide)
    finite = b.isfinite()
    if not torch.equal(a.isfinite(), finite):
        return float("inf")
    a, b = a.where(finite, 0), b.where(finite, 0)
    scale = torch.maximum(a.abs().max(), b.abs().max()).clamp_min(1e-30)
    distance = float(((a - b) / scale).norm() / (b / scale).norm().clamp_min(1e-30))
    return distance if wanted.is_floating_point() or wanted.is_complex() else max(distance, 1e-30)
