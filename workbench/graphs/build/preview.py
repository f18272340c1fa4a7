"""A plan from eager calls on CPU tensors. It is approximate: other kernels run, and no capture confirms it."""

from collections.abc import Callable
from typing import Any

import torch

from workbench.graphs.build.attempt import needs_watching
from workbench.graphs.build.warm_up import WarmUp
from workbench.graphs.cuda.backend import Backend
from workbench.graphs.optrace.recorder import Recorder
from workbench.graphs.planning.judge import Judge
from workbench.graphs.planning.planner import plan, unmatched
from workbench.graphs.policy import Policy
from workbench.graphs.replay.keys import Keys
from workbench.graphs.state.dependencies import Dependencies
from workbench.records.plan import Entry, Op, Report

_CALLS = 4


class _Host(Backend):
    def choose(self, tensors: list[torch.Tensor]) -> torch.device:
        return torch.device("cpu")


class _Judging(Recorder):
    """Follows which sizes depend on the data, as a capture does, to see whether Python reads one."""

    judge: Judge

    def performed(self, op: Op, results: list[torch.Tensor]) -> None:
        self.judge.follow(op, self.judge.decide(op))


def preview(target: Callable[..., Any], args: tuple[Any, ...], policy: Policy) -> Report:
    keys = Keys(target, policy)
    warm_up = WarmUp(target, policy, _Host())
    for _ in range(_CALLS):
        if (call := keys.call(args, {})) is None:
            return Report([Entry("", "eager", "an argument is a sparse, nested or wrapper tensor")], misses=1)
        warm_up.call(call)
    made = warm_up.plan
    assert call and warm_up.device and made
    if needs_watching(made, warm_up.dependencies or Dependencies()):
        arguments = dict(zip(call.names, zip(call.tensors, call.static, strict=True), strict=True))
        recorder = _Judging(warm_up.device, warm_up.reach(call), arguments, warm_up.buffers)
        recorder.judge = Judge(recorder.trace.buffers, policy)
        recorder.watched = recorder.judge.dynamic.__contains__
        recorder.run(target, args, {})
        made = warm_up.describe_inputs(plan(recorder.trace, policy))
    reason = warm_up.cause or made.refusal
    entry = Entry(keys.text(call).replace(" on the host", ""), "eager" if reason else "warming", reason, plan=made)
    entry.notes = unmatched(policy, made.trace)
    return Report([entry], misses=1)
