"""`pytest --cuda-graphs` on a suite with faults."""

import subprocess
import sys
from xml.etree import ElementTree

import pytest

from tests.gpu.running import ROOT, marked

pytestmark = pytest.mark.gpu
SUITE = "tests/gpu/suites/serving_suite.py"


def failures(folder, *arguments):
    """Each test's name, with the text of its failure or None; and all the output."""
    options = "-p", "workbench.pytest_plugin", "-p", "no:cacheprovider", "--noconftest", f"--junitxml={folder}/out.xml"
    done = subprocess.run(
        [sys.executable, "-m", "pytest", *options, *arguments], capture_output=True, text=True, cwd=ROOT
    )
    print(done.stdout, done.stderr)
    cases = list(ElementTree.parse(folder / "out.xml").iter("testcase"))
    assert all(case.find("error") is None for case in cases)
    return {case.get("name"): case.findtext("failure") for case in cases}, done.stdout


@pytest.mark.parametrize("flag", ["--cuda-graphs", "--cuda-graphs=verify"])
def test_each_fault_fails_its_own_test(tmp_path, flag):
    failed, output = failures(tmp_path, flag, SUITE)

    for name, text in failed.items():
        assert bool(text) == ("_fails_" in name and ("under_verify" not in name or "verify" in flag)), name
    (line,) = marked(SUITE, "dropped")
    assert all(f"serving_suite.py:{line}" in text for name, text in failed.items() if "dropped" in name)
    assert "captured earlier, for" in failed["test_fails_with_freed_memory_in_an_earlier_graph"]
    assert "host-sync at" in output


def test_a_sound_suite_passes_on_two_workers(tmp_path):
    pytest.importorskip("xdist")
    failed, output = failures(tmp_path, "--cuda-graphs=verify", "-n2", "tests/gpu/programs/kernel_suite.py")

    assert not any(failed.values())
    assert "24 graphs audited, and 24 compared with eager. No fault was seen." in output
