"""Fixtures for every suite. No test sees the store or the experiments of the person who runs it."""

import textwrap
import time
from datetime import UTC, datetime

import pytest
from hypothesis import HealthCheck, settings

from workbench.graphs.race import Race
from workbench.jobs.gpu import gpu_problem
from workbench.jobs.job import new_id
from workbench.lab import Lab
from workbench.records.run import Run

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=100, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and (problem := gpu_problem()):
        pytest.skip(problem)


@pytest.fixture(scope="session", autouse=True)
def _private_folders(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("WORKBENCH_STORE", str(folder / "store.db"))
        patch.setenv("WORKBENCH_EXPERIMENTS", str(folder / "experiments"))
        patch.setenv("XDG_DATA_HOME", str(folder))
        for name in ("WORKBENCH_READ_ONLY", "WORKBENCH_RAY", "WORKBENCH_ALLOWED_HOSTS"):
            patch.delenv(name, raising=False)
        yield


@pytest.fixture
def store_path(tmp_path, monkeypatch):
    """A store of this test's own, which does not exist yet."""
    monkeypatch.setenv("WORKBENCH_STORE", str(tmp_path / "store.db"))
    return tmp_path / "store.db"


@pytest.fixture
def user_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("WORKBENCH_EXPERIMENTS", str(tmp_path / "experiments"))
    return tmp_path / "experiments"


@pytest.fixture
def lab(store_path, user_folder):
    with Lab() as lab:
        yield lab


@pytest.fixture
def write_experiment(user_folder):
    """Adds an experiment to the user's part of the catalogue, and gives its path."""

    def write(name, source):
        path = user_folder / f"{name}.py"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(source).lstrip("\n"))
        return path

    return write


@pytest.fixture(scope="session")
def make_run():
    def make(**fields):
        usual = {"id": new_id(), "kind": "watch", "name": "train.py", "status": "done", "created_at": datetime.now(UTC)}
        return Run(**usual | fields)

    return make


@pytest.fixture(scope="session")
def eventually():
    """Waits for a condition and gives its value. The limit only ends a test that has already gone wrong."""

    def wait(condition, limit_s=120):
        deadline = time.monotonic() + limit_s
        while not (value := condition()):
            if time.monotonic() > deadline:
                pytest.fail("The condition never came true.")
            time.sleep(0.02)
        return value

    return wait


@pytest.fixture
def fastest(monkeypatch):
    """Decides which way of making a call a transform measures as the fastest."""

    def decide(winner):
        add = Race.add
        monkeypatch.setattr(Race, "add", lambda self, way, _: add(self, way, 1e-6 * (1 + (way != winner))))

    return decide
