"""A child that speaks the protocol and only runs the task's file, which spares the supervisor's tests torch."""

import os
import runpy
import sys

import msgspec

from workbench.records.events import Intent, Stage
from workbench.records.recording import encode
from workbench.records.task import FINISHED, Task, frame

with open(int(sys.argv[1]), "rb") as tasks, open(int(sys.argv[2]), "wb") as events:

    def emit(event):
        events.write(frame(encode(event)))
        events.flush()

    task = msgspec.json.decode(tasks.readline(), type=Task)
    emit(Intent(task.kind, "off"))
    emit(Stage(task.role))
    params = task.config.get("params", {})
    runpy.run_path(task.path, {"emit": emit, "task": task, "params": params, "Stage": Stage, "os": os, "sys": sys})
    events.write(frame(FINISHED))
