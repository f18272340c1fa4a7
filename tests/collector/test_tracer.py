"""The collector in the caller's own process, on the stand-in driver."""

import subprocess
import sys

PROGRAM = """
import driver
from workbench.analysis.summary import analyse
from workbench.probe.sites import Sites
from workbench.probe.tracing.tracer import Tracer
from workbench.records.errors import WorkbenchError
from workbench.records.events import Intent
from workbench.records.recording import Recording
from workbench.records.tables import RangeKind

for attempt in range(2):
    events, heard = [Intent("experiment")], []
    with Tracer(events.append, Sites(events.append)) as tracer:
        buffer = driver.allocate()
        driver.launch(buffer)
        with tracer.span(RangeKind.CAPTURE, "capture"), driver.capture() as replay:
            driver.launch(buffer)
            driver.launch(buffer, 0)
        with tracer.unseen(), driver.capture():
            driver.launch(buffer, 0)
        try:
            Tracer(print, Sites(print)).__enter__()
        except WorkbenchError as error:
            assert "watched already" in str(error)
        else:
            raise AssertionError
        tracer.finish()
        with tracer.listening(lambda call: heard.append((call.function, call.stream, call.values, call.site))):
            driver.launch(buffer, 9)
    recording = Recording(events)
    assert [(each.code, each.line) for each in analyse(recording).findings] == [("dropped-launch", 18)]
    assert len(recording.calls) == 5, recording.calls
    ((function, stream, values, site),) = heard
    assert (function, stream, values, recording.sites[site].line) == ("cuLaunchKernel", 9, [bytes(buffer)], 29)
"""


def test_it_keeps_spans_and_captures_and_starts_again(stand_in, tmp_path, monkeypatch):
    monkeypatch.setenv("LD_LIBRARY_PATH", str(stand_in))
    (tmp_path / "main.py").write_text(f"import sys; sys.path.append({str(stand_in)!r}){PROGRAM}")
    subprocess.run([sys.executable, tmp_path / "main.py"], check=True)
