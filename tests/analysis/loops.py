"""Programs written out launch by launch, with the times that a host and a GPU queue would give them."""

import contextlib

import numpy as np

from workbench.analysis.steps.profile import Profile
from workbench.records.events import Intent, Process, TraceEnd
from workbench.records.recording import Names, Recording, row_events
from workbench.records.tables import CALLS, OPS, PROCESS_SHIFT, RANGES, CallKind, OpKind


class Loop:
    """A launch takes the host `launch_us`, and its work starts when both it and its stream are ready."""

    def __init__(self, launch_us=10, process=0):
        self.launch_us, self.process, self.now_us = launch_us, process, 1000
        self.ops, self.calls, self.ranges, self._free_us = [], [], [], {}

    def _call(self, kind, name, until_us=0, **more):
        start_us, self.now_us = self.now_us, max(self.now_us + self.launch_us, until_us)
        correlation = self.process << PROCESS_SHIFT | len(self.calls) + 1
        times = {"start_ns": start_us * 1000, "end_ns": self.now_us * 1000 - 1}
        self.calls.append({"kind": kind, "name": name, "correlation": correlation, **times, **more})

    def _run(self, kind, name, us, stream=7, after_us=0, **more):
        start_us = max(self.now_us, self._free_us.get(stream, 0), after_us)
        self._free_us[stream] = start_us + us
        times = {"start_ns": start_us * 1000, "end_ns": (start_us + us) * 1000}
        self.ops.append(
            {
                "kind": kind,
                "name": name,
                "stream": stream,
                "correlation": self.calls[-1]["correlation"],
                **times,
                **more,
            }
        )

    def kernels(self, names, us=2, shapes="", **more):
        for name in names:
            self._call(CallKind.LAUNCH, "cudaLaunchKernel", shapes=shapes, operator=more.get("operator", ""))
            self._run(OpKind.KERNEL, name, us, **more)
        return self

    def replay(self, names, us=2):
        self._call(CallKind.GRAPH_LAUNCH, "cudaGraphLaunch")
        for name in names:
            self._run(OpKind.KERNEL, name, us, in_graph=True)
        return self

    def copy(self, name, operator=""):
        self._call(CallKind.COPY, "cudaMemcpyAsync", operator=operator)
        self._run(OpKind.COPY, f"Memcpy {name}", 1, operator=operator)
        return self.sync(operator)

    def item(self):
        return self.copy("DtoH (Device -> Pinned)", "aten::item")

    def upload(self):
        return self.copy("HtoD (Pageable -> Device)", "aten::to")

    def sync(self, operator=""):
        self._call(CallKind.SYNC, "cudaStreamSynchronize", max(self._free_us.values(), default=0), operator=operator)
        return self

    def join(self):
        self._call(CallKind.OTHER, "cudaStreamWaitEvent")
        return self

    def capture(self):
        self._call(CallKind.BEGIN_CAPTURE, "cudaStreamBeginCapture")
        self._call(CallKind.LAUNCH, "cudaLaunchKernel")
        self._call(CallKind.END_CAPTURE, "cudaStreamEndCapture")
        return self

    def sleep(self, us):
        self.now_us += us
        return self

    @contextlib.contextmanager
    def inside(self, name):
        start_us = self.now_us
        yield self
        self.ranges.append({"name": name, "start_ns": start_us * 1000, "end_ns": self.now_us * 1000 - 1})

    def events(self):
        names, tables = Names(), {}
        for key, dtype in {"ops": OPS, "calls": CALLS, "ranges": RANGES}.items():
            tables[key] = table = np.zeros(len(getattr(self, key)), dtype)
            table["process"] = self.process
            for index, row in enumerate(getattr(self, key)):
                for column, value in row.items():
                    table[column][index] = names.index(value) if isinstance(value, str) else value
        return [Process(self.process, rank=self.process), *row_events(names.texts, **tables)]


def events_of(*loops, facts=()):
    return [Intent("import"), *(event for loop in loops for event in loop.events()), *facts, TraceEnd()]


def profile_of(*loops, step="", facts=()):
    return Profile(Recording(events_of(*loops, facts=facts)), step)


def model(layers=3):
    return ["embed", *["norm", "project", "attend", "add", "expand", "act", "shrink", "sum"] * layers, "head"]
