"""Misuse round a graph that is itself right. Each rule asks for evidence that a sound program does not give."""

import itertools
import re
import sys
import types
from collections.abc import Iterator
from typing import Any

import torch

from workbench.graphs.state.code import is_users_file
from workbench.graphs.state.compare import same_bits
from workbench.graphs.state.tensors import as_tensor
from workbench.probe.verify.captured import Captured
from workbench.probe.verify.code import locals_of
from workbench.probe.verify.operators import users_place
from workbench.probe.verify.values import holders_of, sample

Misuse = dict[str, Any]  # the fields of the event
_LOOKS = 4


class KeptOutputs:
    """An output that gains a holder with each replay is being collected, and all that is collected is one tensor."""

    def __init__(self) -> None:
        self._holders: dict[str, list[int]] = {}
        self._looks = 0

    def look(self, captured: Captured) -> Iterator[Misuse]:
        self._looks += 1
        for name, past in itertools.islice(captured.outputs.items(), 32) if self._looks <= _LOOKS else ():
            if isinstance(value := past.value(), torch.Tensor) and not name.endswith(".grad"):
                counts = self._holders.setdefault(name, [])
                counts.append(sys.getrefcount(value) + holders_of(value.untyped_storage()))
                if (
                    len(counts) == _LOOKS
                    and len({b - a for a, b in itertools.pairwise(counts[1:])}) == 1
                    and counts[-1] > counts[-2]
                ):
                    yield {"kind": "kept-output", "name": name, "place": users_place(sys._getframe())}
                    return


class StaleInputs:
    """An argument of the replaying function was what a static input held, and is no longer, and nothing was copied."""

    def __init__(self) -> None:
        self._copies: dict[tuple[str, int], bytes] = {}  # by argument and the input's address: what both held
        self._is_done = False

    def look(self, captured: Captured) -> Iterator[Misuse]:
        inputs = {name: tensor for name in captured.code.then for tensor in captured.tensors_then(name)[:1]}
        inputs |= {
            f"{name}[{at}]": each for name in inputs.copy() for at, each in enumerate(captured.tensors_then(name)) if at
        }
        for argument, given in () if self._is_done else _arguments(sys._getframe()):
            for name, static in inputs.items():
                if (given.shape, given.dtype, given.device) != (static.shape, static.dtype, static.device):
                    continue
                if same_bits(given, static):
                    if given.data_ptr() != static.data_ptr() and len(set(sample(static))) > 8:  # zeros match by chance
                        self._copies[argument, static.data_ptr()] = sample(static)
                elif self._copies.get((argument, static.data_ptr())) == sample(static):
                    self._is_done = True
                    yield {
                        "kind": "stale-input",
                        "name": name,
                        "other": argument,
                        "place": users_place(sys._getframe()),
                    }
                    return


def _arguments(frame: types.FrameType | None) -> Iterator[tuple[str, torch.Tensor]]:
    """The tensors among the arguments of the user's function that replays."""
    while frame is not None and not is_users_file(frame.f_code.co_filename):
        frame = frame.f_back
    if frame is not None and frame.f_code.co_flags & 1:  # CO_OPTIMIZED: a function, and not a module
        code = frame.f_code
        count = code.co_argcount + code.co_kwonlyargcount + bool(code.co_flags & 4) + bool(code.co_flags & 8)
        for name, value in locals_of(frame, code.co_varnames[:count]).items():
            items = value.items() if type(value) is dict else enumerate(value) if type(value) in (tuple, list) else ()
            for key, each in [
                (name, value),
                *((f"{name}[{key!r}]", each) for key, each in itertools.islice(items, 16)),
            ]:
                if isinstance(each, torch.Tensor) and as_tensor(each) is not None:
                    yield key, each


class Strides:
    """A kernel is captured with the strides of the tensor that it had in warm-up, and a tensor with other strides."""

    def __init__(self) -> None:
        self._eager: dict[int, tuple[dict[str, Any], list[int]]] = {}  # by kernel: its last layouts and strides

    def look(self, kernel: object, arguments: dict[str, Any], *, is_captured: bool) -> Iterator[Misuse]:
        strides = [value for name, value in arguments.items() if type(value) is int and re.search("strid", name, re.I)]
        if not strides:
            return
        layouts = {
            name: (each.shape, each.stride()) for name, each in arguments.items() if isinstance(each, torch.Tensor)
        }
        if not is_captured:
            self._eager[id(kernel)] = layouts, strides
            return
        then, given = self._eager.get(id(kernel), ({}, []))
        for name, (shape, now) in layouts.items() if given == strides else ():
            if (
                name in then
                and then[name][0] == shape
                and _fits(then[name], strides)
                and not _fits((shape, now), strides)
            ):
                other = f"{then[name][1]}, where it has {now}"
                yield {"kind": "stale-strides", "name": name, "other": other, "place": users_place(sys._getframe())}


def _fits(layout: tuple[torch.Size, tuple[int, ...]], given: list[int]) -> bool:
    """Whether its strides are among those given, in order. A last stride of 1 is often left out."""
    strides = [stride for size, stride in zip(*layout, strict=True) if size > 1]
    rest = iter(given)
    return all(stride in rest for stride in (strides[:-1] if strides[-1:] == [1] and len(strides) > 1 else strides))
