"""A plan from eager calls on CPU tensors. It is approximate: other kernels run, and no capture confirms it."""

from collections.abc import Callable
from typing import Any

import torch

from workbench.graphs._call import Keys
from workbench.graphs._capturing import needs_watching
from workbench.graphs._device import Machine
from workbench.graphs._judge import Judge
from workbench.graphs._planner import plan, unmatched
from workbench.graphs._policy import Policy
from workbench.graphs._recorder import Recorder
from workbench.graphs._watching import Watcher
from workbench.records.plan import Entry, Op, Report

_CALLS = 4


class _Host(Machine):
    def choose(self, tensors: list[torch.Tensor]) -> torch.device:
        return torch.device("cpu")


class _Judging(Recorder):
    """Follows which sizes depend on the data, as a capture does, to see whether Python reads one."""

    judge: Judge

    def performed(self, op: Op, results: list[torch.Tensor]) -> None:
        self.judge.follow(op, self.judge.decide(op))


def preview(target: Callable[..., Any], args: tuple[Any, ...], policy: Policy) -> Report:
    keys = Keys(target, policy)
    watcher = Watcher(target, policy, _Host(), keys.mutated)
    for _ in range(_CALLS):
        if (call := keys.call(args, {})) is None:
            return Report([Entry("", "eager", "an argument is a sparse, nested or wrapper tensor")], misses=1)
        watcher.call(call)
    made = watcher.plan
    assert call and watcher.device and made
    if needs_watching(made):
        arguments = dict(zip(call.names, zip(call.tensors, call.static, strict=True), strict=True))
        recorder = _Judging(watcher.device, watcher.reach(call), arguments, watcher.buffers)
        recorder.judge = Judge(recorder.trace.buffers, policy)
        recorder.watched = recorder.judge.dynamic.__contains__
        recorder.run(target, args, {})
        made = watcher.describe_inputs(plan(recorder.trace, policy))
    reason = watcher.cause or made.refusal
    entry = Entry(keys.text(call).replace(" on the host", ""), "eager" if reason else "warming", reason, plan=made)
    entry.notes = unmatched(policy, made.trace)
    return Report([entry], misses=1)
