"""`pytest --cuda-graphs`. Every pytest of the environment loads this file, so it imports the rest only on demand."""

import pytest


def pytest_addoption(parser: "pytest.Parser") -> None:
    # Two flags, and not one with an optional value, which would take the path in `pytest --cuda-graphs tests/`.
    group = parser.getgroup("cuda-graphs", "CUDA Graph Workbench")
    for flag, mode, text in (
        ("--cuda-graphs", "audit", "Audit each test's CUDA graphs, and fail the test that makes a faulty one."),
        ("--cuda-graphs=verify", "verify", "Also compare replays with their code, run eagerly."),
    ):
        group.addoption(flag, action="store_const", const=mode, dest="cuda_graphs", help=text)


def pytest_configure(config: "pytest.Config") -> None:
    config.addinivalue_line(
        "markers",
        "allow_graph_faults(*codes): under --cuda-graphs, these findings (with none, all) do not fail the test",
    )
    if (mode := config.getoption("cuda_graphs")) and not (config.option.collectonly or config.option.help):
        from workbench.testing.auditor import Auditor

        config.pluginmanager.register(Auditor(verify=mode == "verify"))
