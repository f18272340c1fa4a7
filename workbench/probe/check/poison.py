"""Poisoned outputs: ours, which compares with eager, and the simpler gates, which do not."""

from collections.abc import Iterator

import torch

from workbench.graphs.state.compare import same_bits
from workbench.probe.check.twins import History, Twin
from workbench.probe.check.values import synchronize, tensors, writable, write
from workbench.records.events import Gate, Unwritten

# An output may be state that the next step reads, so the poison is a number that is valid nearly everywhere:
# NaN or a wild index would end the process with a device-side assert.
_POISON = 0.73456789
_CHANCE = 0.02  # the share of entries that may equal the poison by chance, in a type of 16 bits or fewer


def after_poison(twin: Twin, step: int) -> dict[str, torch.Tensor]:
    """The outputs of one more step, taken with the last step's outputs poisoned."""
    for output in twin.outputs.values():
        write(output, _poison(output))
    twin.inputs.refresh(step)
    return {name: output.clone() for name, output in _call(twin).items()}


def unwritten(eager: dict[str, torch.Tensor], replay: dict[str, torch.Tensor]) -> Iterator[Unwritten]:
    """Constants, and state of which a step writes a part, keep their poison in eager too."""
    for name in eager.keys() & replay.keys():
        a, b = eager[name], replay[name]
        if a.shape != b.shape or a.is_complex():
            continue
        owed = (a.double() - _poison(a)).abs() > _POISON / 4
        owed |= a.double().isnan()
        count = int((owed & _holds_poison(b)).sum())
        if not b.is_floating_point():
            convincing = count == int(owed.sum())  # zero is a common value
        else:
            convincing = b.element_size() > 2 or count > _CHANCE * b.numel()
        if count and convincing:
            yield Unwritten(name, count, b.numel())


def gates(twin: Twin, history: History) -> Iterator[Gate]:
    """The zero-output gate and the three tests of flashinfer-bench's report, as they stand, on the graph's twin."""
    outputs = [output for output in twin.outputs.values() if output.numel()]
    if not outputs:
        return
    last, before = history.steps[-1], history.steps[-2]
    yield Gate("new-inputs", any(not same_bits(last[name], before[name]) for name in twin.outputs if name in before))
    for output in outputs:
        write(output, 0)
    _call(twin)
    yield Gate("zero-output", any(bool(output.to(torch.complex64).ne(0).any()) for output in outputs))
    if not (floats := [output for output in outputs if output.is_floating_point()]):
        return
    for name, cells in (("poisoned-cell", [writable(floats[0])[(0,) * floats[0].dim()]]), ("fills-output", floats)):
        for cell in cells:
            write(cell, -torch.finfo(cell.dtype).tiny)  # no step gives this by chance
        _call(twin)
        left = any(bool((cell.double() == -torch.finfo(cell.dtype).tiny).any()) for cell in cells)
        yield Gate(name, not left)  # type: ignore[arg-type]


def _call(twin: Twin) -> dict[str, torch.Tensor]:
    synchronize()
    outputs = twin.call()
    synchronize()
    return {name: output.detach() for name, output in tensors(outputs, "output").items()}


def _poison(tensor: torch.Tensor) -> float:
    return _POISON if tensor.is_floating_point() else 0


def _holds_poison(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.double() == torch.empty((), dtype=tensor.dtype).fill_(_poison(tensor)).item()
