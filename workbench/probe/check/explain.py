"""Why a replay may differ: launches that change from one eager step to the next, and state that is rebound."""

import difflib
import linecache
import math
import re
import sys
import time
from collections.abc import Iterator
from types import FrameType
from typing import Any

import torch

from workbench.graphs.state.tensors import dtype_name
from workbench.probe.check.launches import Launch, LaunchLog, readings
from workbench.probe.check.state import State, changed_values
from workbench.probe.check.twins import Twin
from workbench.probe.check.values import synchronize
from workbench.probe.tracing.observer import Observer
from workbench.records.events import HostChange, Rebinding

_BUDGET_S = 30.0


class Explainer:
    """Steps an eager twin under a launch log. The log alters timing and some kernels, so no output is taken from it."""

    def __init__(self, twin: Twin, observer: Observer) -> None:
        self._twin, self._observer, self._state = twin, observer, twin.find_state()
        # Holding these keeps their addresses from being handed to another tensor.
        self._known = {name: tensor.detach() for name, tensor in self._state.tensors().items()}
        self._log = LaunchLog(observer.sites, self._known | twin.inputs.tensors, twin.device)
        self._rebound: dict[str, int] = {}  # the site of the assignment, by name
        self._left: dict[str, int] = {}  # state that the step stops reading, and the site that read it
        self._changes: dict[int, HostChange] = {}
        self._doubtful: dict[int, HostChange] = {}

    @property
    def narrowest(self) -> str:
        return dtype_name(max(self._log.types, key=lambda dtype: torch.finfo(dtype).eps)) if self._log.types else ""

    def explain(self, steps: int) -> list[HostChange | Rebinding]:
        host, deadline = self._state.host_values(), time.monotonic() + _BUDGET_S
        first = self._step(traced=True)
        for step in range(1, steps):
            self._twin.inputs.refresh(step)
            launches = self._step(traced=step < 2)
            if step == 1 and _keys(launches) != _keys(first) and self._is_cache(first):
                first = launches
            if _signature(launches) != _signature(first):
                self._compare(first, launches, step, changed_values(host, self._state.host_values()))
            if time.monotonic() > deadline:
                break
        rebindings = list(self._rebindings())
        return [*(self._changes or ({} if rebindings else self._doubtful)).values(), *rebindings]

    def _step(self, *, traced: bool = False) -> list[Launch]:
        self._log.launches, tracing = [], sys.gettrace()
        synchronize()
        if traced and self._known:
            sys.settrace(_AssignmentFinder(self._state, self._observer, self._rebound))
        try:
            with self._observer.listening(self._log.hear), self._log:
                self._twin.call()
        finally:
            sys.settrace(tracing)
        synchronize()
        for name in _moved(self._state, self._known):
            self._rebound.setdefault(name, 0)
        return self._log.launches

    def _is_cache(self, first: list[Launch]) -> bool:
        """Whether step 0 was shorter only because its inputs were untouched. That is a cache, not a host value."""
        return _keys(self._step()) == _keys(first)

    def _rebindings(self) -> Iterator[Rebinding]:
        """State that is replaced and never read, such as a kept output or a gradient, does no harm."""
        seen = set()
        for name, site in (self._left | self._rebound).items():
            start = self._known[name].untyped_storage().data_ptr()
            if start in self._log.used and start not in seen and not name.endswith(".grad"):
                seen.add(start)
                yield Rebinding(name, site or self._log.used[start])

    def _compare(self, first: list[Launch], later: list[Launch], step: int, moving: list[str]) -> None:
        matcher = difflib.SequenceMatcher(None, _keys(first), _keys(later), autojunk=False)
        for tag, a0, a1, b0, b1 in matcher.get_opcodes():
            if tag == "equal":
                for a, b in zip(first[a0:a1], later[b0:b1], strict=True):
                    self._compare_launch(a, b, step, moving)
                continue
            for launch, present in [(launch, False) for launch in first[a0:a1][:1]] + [
                (launch, True) for launch in later[b0:b1][:1]
            ]:
                made = ("not made", "made") if present else ("made", "not made")
                change = HostChange(launch.site, "branch", launch.operation, step, *made, ", ".join(moving[:2]))
                self._changes.setdefault(launch.site, change)

    def _compare_launch(self, a: Launch, b: Launch, step: int, moving: list[str]) -> None:
        if a.site in self._changes or a.features == b.features:
            return
        for (kind, before), (other, after) in zip(a.features, b.features, strict=False):
            if kind != other or repr(before) == repr(after) or self._is_symptom(kind, before, after):
                continue
            if kind == "address" and before[0] in self._known and not after[0]:
                self._left[before[0]] = a.site  # it now reads a newer tensor, as from the end of a growing list
            variable, before, after = self._name(kind, before, after, a, b, moving)
            shown: Any = "scalar" if kind == "word" else kind
            change = HostChange(a.site, shown, a.operation, step, before, after, variable)
            (self._doubtful if kind == "word" and not variable else self._changes).setdefault(a.site, change)

    def _is_symptom(self, kind: str, before: Any, after: Any) -> bool:
        """A changed shape runs through all later operators, and a rebound tensor has another address."""
        if kind == "address":
            replaced = {self._known[name].untyped_storage().data_ptr() for name in self._rebound}
            names = [place[0] for place in (before, after) if isinstance(place, tuple) and place[0] in self._known]
            return any(self._known[name].untyped_storage().data_ptr() in replaced for name in names)
        return (
            kind == "shape"
            and before.made
            and after.made
            and any(change.kind == "shape" for change in self._changes.values())
        )

    def _name(
        self, kind: str, before: Any, after: Any, a: Launch, b: Launch, moving: list[str]
    ) -> tuple[str, str, str]:
        """The variable behind a change, and its two values as text."""
        changed = changed_values(a.variables, b.variables)
        raw = isinstance(before, bytes) and isinstance(after, bytes)
        pairs = list(zip(readings(before), readings(after), strict=False)) if raw else [(before, after)]
        for name in changed:
            for one, other in pairs:
                if _equal(a.variables[name], one) and _equal(b.variables.get(name), other):
                    return name, _text(kind, a.variables[name]), _text(kind, b.variables[name])
        words = set(re.findall(r"[\w.]+", linecache.getline(*self._observer.sites.place(a.site))))
        likely = [name for name in changed if name in words] or moving[:2] if kind != "word" else []
        return (f"from {', '.join(likely)}" if likely else ""), _text(kind, pairs[0][0]), _text(kind, pairs[0][1])


class _AssignmentFinder:
    """A trace function that looks at the state after each of the user's lines."""

    def __init__(self, state: State, observer: Observer, rebound: dict[str, int]) -> None:
        self._state, self._sites, self._rebound = state, observer.sites, rebound
        self._known = state.tensors()
        self._lines: dict[FrameType, int] = {}  # the site of the line that each frame is running
        self._deadline = time.monotonic() + _BUDGET_S / 10

    def __call__(self, frame: FrameType, event: str, _argument: Any) -> "_AssignmentFinder | None":
        if not self._sites.owns(frame.f_code.co_filename) or time.monotonic() > self._deadline:
            return None
        if site := self._lines.pop(frame, 0):
            for name in [name for name, tensor in self._known.items() if self._state.tensor(name) is not tensor]:
                if _moved(self._state, {name: self._known.pop(name)}):
                    self._rebound.setdefault(name, site)
        if event == "line":
            self._lines[frame] = self._sites.of_frame(frame)
        return self


def _moved(state: State, known: dict[str, torch.Tensor]) -> list[str]:
    current = ((name, state.tensor(name), tensor) for name, tensor in known.items())
    return [name for name, now, then in current if now is not None and now.data_ptr() != then.data_ptr()]


def _keys(launches: list[Launch]) -> list[tuple[int, str]]:
    return [(launch.site, launch.operation) for launch in launches]


def _signature(launches: list[Launch]) -> list[Any]:
    return [(launch.site, launch.operation, launch.features) for launch in launches]


def _equal(a: Any, b: Any) -> bool:
    if isinstance(a, int | float) and isinstance(b, int | float):
        return a == b if isinstance(a, int) and isinstance(b, int) else math.isclose(a, b, rel_tol=1e-6)
    return bool(a == b)


def _text(kind: str, value: Any) -> str:
    if kind == "address" and isinstance(value, tuple):
        return f"{value[0] or 'a temporary'} + {value[1]} bytes"
    return f"{value:.7g}" if isinstance(value, float) else str(value)
