"""The caller's side, without Ray: what is sent, and what becomes of a cluster that misbehaves."""

import http.server
import io
import json
import socket
import threading
import zipfile

import pytest

from workbench.catalogue.flashinfer import read_solution
from workbench.catalogue.folders import SHIPPED
from workbench.jobs.remote import batch, parcel, wire
from workbench.lab import Lab
from workbench.records.errors import BadInput, WorkbenchError
from workbench.records.events import Stage
from workbench.records.recording import encode


def sent(path):
    archive = zipfile.ZipFile(io.BytesIO(parcel.pack(path).archive))
    assert "workbench/jobs/remote/worker.py" in archive.namelist()
    return archive, sorted(name.removeprefix("source/") for name in archive.namelist() if name.startswith("source/"))


def test_only_what_the_experiment_uses_is_sent(tmp_path, monkeypatch):
    files = {
        "step.py": "import near, torch\ndef build():\n  from kit.ops import f\n  open('k.cu'), '.env', '../out', '\\0'",
        "near.py": "import step, further",
        "further.py": "not Python (",
        "kit/ops.py": "TABLE = 'table.csv'",
        "kit/table.csv": "",
        "k.cu": "",
    }
    for name, text in (files | {"diary.py": "", ".env": "", "../out": ""}).items():
        (tmp_path / "home" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "home" / name).write_text(text)
    assert sent(tmp_path / "home/step.py")[1] == sorted(files)
    monkeypatch.setattr(parcel, "MAX_BYTES", 10)
    with pytest.raises(BadInput, match=r"largest is .*step\.py"):
        sent(tmp_path / "home/step.py")


def test_a_flashinfer_solution_reads_the_same_from_what_is_sent(tmp_path):
    here = SHIPPED / "flashinfer/solutions/triton_split.json"
    sent(here)[0].extractall(tmp_path)
    there = read_solution(tmp_path / "source/solutions/triton_split.json")
    assert (there.definition, there.workloads) == (read_solution(here).definition, read_solution(here).workloads)


@pytest.mark.parametrize("url", ["ray://127.0.0.1:10001", "127.0.0.1:8265", "http://me:hunter2/x@127.0.0.1", "http://"])
def test_a_bad_address_is_bad_input_and_is_not_repeated(lab, url):
    with Lab(ray=url) as remote, pytest.raises(BadInput, match="dashboard") as caught:
        remote.jobs.submit(remote.catalogue.resolve("kernels/softmax"))
    assert "hunter2" not in str(caught.value)


def test_a_cluster_that_is_down_is_one_message_and_no_run(lab):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        with Lab(ray=f"http://me:hunter2@{address}") as remote, pytest.raises(WorkbenchError) as caught:
            remote.jobs.submit(remote.catalogue.resolve("kernels/softmax"))
    assert f"at http://{address} cannot be reached" in str(caught.value) and lab.runs.count() == 0


@pytest.fixture
def dashboard(lab):
    """Runs one job on a server that gives one answer to every request, and gives the run and the paths asked for."""

    def run(**answer):
        asked = []

        class Handler(http.server.BaseHTTPRequestHandler):
            def do_GET(self):
                asked.append(self.path)
                self.rfile.read(int(self.headers.get("Content-Length", 0)))
                self.send_response(200)
                self.end_headers()
                self.wfile.write(json.dumps(answer).encode())

            do_POST = do_GET

        with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
            threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
            with Lab(ray=f"http://127.0.0.1:{server.server_port}") as remote:
                ended = remote.runs.wait(*remote.jobs.submit(remote.catalogue.resolve("kernels/softmax")))
            server.shutdown()
        return ended, asked

    return run


def test_a_worker_that_falls_silent_fails_its_run_and_is_stopped(dashboard, monkeypatch):
    monkeypatch.setattr(batch, "SILENCE_LIMIT_S", 0.3)
    line = wire.to_line(wire.Message([encode(Stage("Capturing"))], started=True))
    run, asked = dashboard(status="RUNNING", logs=f"Ray's own line{line}{line[:20]}")
    assert (run.status, run.stage) == ("failed", "Capturing") and "Nothing came from" in run.error
    assert asked[-1].endswith("/stop")


def test_a_cluster_that_lacks_the_requirements_says_which(dashboard):
    words = "Job entrypoint command failed with exit code 1, last available logs (truncated):\nTraceback"
    run, _ = dashboard(
        status="FAILED", message=words, logs="Traceback\nModuleNotFoundError: No module named 'msgspec'\n"
    )
    assert run.status == "failed" and "named 'msgspec'" in run.error and "WORKBENCH_RAY_PYTHON" in run.error
