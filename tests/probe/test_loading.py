import sys

import pytest

from workbench import BadInput
from workbench.probe.loading import from_file
from workbench.probe.sites import is_users


@pytest.fixture(autouse=True)
def own_path(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    sys.modules.pop("tally", None)


def test_twins_share_no_state_even_through_a_module_beside_the_experiment(tmp_path):
    (tmp_path / "tally.py").write_text("calls = []\n")
    (tmp_path / "step.py").write_text(
        "import random, tally, torch\n"
        "def build(by):\n"
        "    tally.calls.append(by)\n"
        "    return (lambda x: (tally.calls, random.random())), torch.rand(2)\n"
    )
    builder = from_file(str(tmp_path / "step.py"), {"by": 7}, seed=1)
    results = [(workload.step(0), workload.inputs[0].tolist()) for workload in (builder() for _ in range(2))]
    assert results[0] == results[1]
    assert results[0][0][0] == [7]


@pytest.mark.parametrize("returned", ["None", "1, ()", "print, 3"])
def test_what_build_returns_is_checked(tmp_path, returned):
    (tmp_path / "step.py").write_text(f"def build():\n    return {returned}\n")
    with pytest.raises(BadInput, match=r"step\.py: build\(\) must"):
        from_file(str(tmp_path / "step.py"), {}, 0)()


def test_installed_and_generated_code_is_not_the_users(tmp_path):
    (tmp_path / "target/thing-1.dist-info").mkdir(parents=True)
    installed = str(tmp_path / "target/thing/ops.py")
    assert is_users(str(tmp_path / "project/model.py"))
    assert not any(map(is_users, (installed, pytest.__file__, "<string>", str(tmp_path / "torchinductor_me/ab/c.py"))))
    assert is_users(installed, entry=installed)


def test_a_crash_is_logged_with_the_users_frames_and_not_ours(lab, tmp_path):
    (path := tmp_path / "crash.py").write_text("def build():\n    return {}['missing']\n")
    run = lab.runs.wait(lab.jobs.submit(lab.catalogue.resolve(path, graph="off", methods=["wall"]))[0])
    files = [line.split('"')[1] for line in lab.runs.log(run.id).splitlines() if line.lstrip().startswith("File ")]
    assert (run.status, files) == ("failed", [str(path)])
