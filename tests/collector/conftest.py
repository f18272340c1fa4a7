import os
import shutil
import subprocess
import textwrap
from pathlib import Path

import pytest

from workbench.jobs import gpu
from workbench.jobs.output import Terminal
from workbench.probe.collector import build

HERE = Path(__file__).parent


@pytest.fixture(scope="session")
def stand_in(tmp_path_factory):
    """A folder with the stand-in under the names of both libraries, and its Python binding."""
    folder = tmp_path_factory.mktemp("stand-in") / "site-packages"
    folder.mkdir()
    flags = ["-shared", "-fPIC", "-Wl,-soname,libcupti.so.13", *build.include_flags()]
    subprocess.run(
        [*build.compiler(), *flags, HERE / "stand_in.c", "-o", folder / "libcupti.so.13", "-ldl"], check=True
    )
    (folder / "libcuda.so.1").symlink_to("libcupti.so.13")
    shutil.copy(HERE / "driver.py", folder)
    return folder


@pytest.fixture
def watch(lab, stand_in, tmp_path, monkeypatch):
    """Writes main.py, and watches it, or a command that runs it."""
    monkeypatch.setattr(gpu, "require_gpu", lambda **_: None)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(stand_in))
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(stand_in), os.environ.get("PYTHONPATH", "")]).rstrip(":"))
    monkeypatch.chdir(tmp_path)

    def watch(source, *command, terminal=Terminal()):  # noqa: B008
        Path("main.py").write_text("from driver import *\n" + textwrap.dedent(source).lstrip("\n"))
        start = lab.jobs.watch_command if command else lab.jobs.watch
        run = lab.runs.wait(start(command or "main.py", terminal=terminal))
        print(lab.runs.log(run.id), run.error, run.summary)
        return run

    return watch
