"""Which line of installed code stands for a launch that has none of the user's."""

import sys

import pytest

import workbench.probe
from workbench.probe.tracing.installed import Installed

LAYER = [("torch/nn/conv.py", "forward"), ("torch/nn/functional.py", "conv")]


@pytest.mark.parametrize(
    ("stack", "lines"),
    [
        ([("vision/net.py", "forward"), ("vision/net.py", "block"), *LAYER], ["vision/net.py:2, in block"]),
        ([("torch/nn/container.py", "forward"), *LAYER], ["torch/nn/conv.py:2, in forward"]),
        ([("torch/cuda/graphs.py", "replay")], []),
    ],
)
def test_the_models_own_package_goes_before_torch(tmp_path, stack, lines):
    def call():
        installed.note(7, sys._getframe(1))

    events = []
    installed = Installed(events.append)
    for file, name in reversed([(workbench.probe.__file__, "step"), *stack]):
        names = {"inner": call}
        exec(compile(f"def {name}():\n    inner()", str(tmp_path / "site-packages" / file), "exec"), names)
        call = names[name]
    call()
    installed.write()
    installed.write()
    assert [event.calls for event in events] == [{line: [7]} for line in lines]
