"""The hooks behind `pytest --cuda-graphs`. Under xdist each worker audits, and its reports carry what it saw."""

import dataclasses
from collections.abc import Generator
from pathlib import PurePath
from typing import Any

import pytest

from workbench.analysis.catalogue import CATALOGUE
from workbench.analysis.words import count
from workbench.api.standing import StandingWatch, Stretch
from workbench.formats.rendering.terminal import as_text, render
from workbench.jobs.gpu import gpu_problem
from workbench.records.errors import WorkbenchError
from workbench.records.summary import Finding
from workbench.views.verdict import finding_cards

_Phase = Generator[None, Any, Any]
_MOST_REMARKS = 20


class Auditor:
    def __init__(self, *, verify: bool) -> None:
        if problem := gpu_problem():
            raise pytest.UsageError(f"--cuda-graphs cannot audit anything here. {problem}")
        self._verify, self._watch = verify, StandingWatch(verify=verify)
        self._faults: list[str] = []  # of the present test, and not yet reported
        self._seen = Stretch()  # by the present phase
        self._graphs = self._compared = 0
        self._failed: set[str] = set()
        self._remarks: dict[str, list[str]] = {}  # each with its tests

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> _Phase:
        """A fixture's fault is held back, so that the test fails and is not counted as an error."""
        problem = ""
        try:
            self._watch.start()
        except WorkbenchError as error:
            problem = str(error)
        result = yield from self._audited(item, "setup")
        if problem:
            pytest.fail(f"--cuda-graphs cannot audit this test. {problem}", pytrace=False)
        return result

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_call(self, item: pytest.Item) -> _Phase:
        return (yield from self._audited(item, "call"))

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_teardown(self, item: pytest.Item, nextitem: pytest.Item | None) -> _Phase:
        return (yield from self._audited(item, "teardown", is_last=nextitem is None))

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self) -> _Phase:
        report, seen = (yield), self._seen
        warnings = [f"{_heading(each)}: {each.message}" for each in seen.findings if each.severity == "warning"]
        is_faulty = any(each.severity == "error" for each in seen.findings)
        report.cuda_graphs = [seen.graphs, seen.compared, is_faulty, warnings + seen.limits]
        self._seen = Stretch()
        return report

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        graphs, compared, is_faulty, remarks = getattr(report, "cuda_graphs", (0, 0, False, ()))
        self._graphs, self._compared = self._graphs + graphs, self._compared + compared
        self._failed |= {report.nodeid} if is_faulty else set()
        for remark in remarks:
            self._remarks.setdefault(remark, []).append(report.nodeid)

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        terminalreporter.section("CUDA graphs")
        for remark, tests in list(self._remarks.items())[:_MOST_REMARKS]:
            others = len(set(tests)) - 1
            terminalreporter.line(f"{tests[0]}{f' and {others:,} more' * bool(others)}: {remark}", yellow=True)
        if len(self._remarks) > _MOST_REMARKS:
            terminalreporter.line(f"And {len(self._remarks) - _MOST_REMARKS:,} more.", yellow=True)
        compared = f", and {self._compared:,} compared with eager" * self._verify
        faults = f"Faults in {count(len(self._failed), 'test')}" if self._failed else "No fault was seen"
        terminalreporter.line(f"{count(self._graphs, 'graph')} audited{compared}. {faults}.")

    def pytest_unconfigure(self) -> None:
        self._watch.stop()

    def _audited(self, item: pytest.Item, phase: str, *, is_last: bool = False) -> _Phase:
        __tracebackhide__ = True
        try:
            result = yield
        except (Exception, pytest.fail.Exception, pytest.skip.Exception) as error:
            self._judge(item, has_raised=not isinstance(error, pytest.skip.Exception), is_last=is_last)
            if faults := self._take_faults():  # the test's own error stands, and they may be its cause
                item.add_report_section(phase, "CUDA graphs", faults)
            raise
        self._judge(item, has_raised=False, is_last=is_last)
        if phase != "setup" and (faults := self._take_faults()):
            pytest.fail(faults, pytrace=False)
        return result

    def _judge(self, item: pytest.Item, *, has_raised: bool, is_last: bool) -> None:
        if is_last:
            self._watch.stop()
        seen = self._watch.take(item.nodeid, has_raised=has_raised)
        allowed = {code for mark in item.iter_markers("allow_graph_faults") for code in mark.args or CATALOGUE}
        self._seen = dataclasses.replace(seen, findings=[each for each in seen.findings if each.code not in allowed])
        for fault in (each for each in self._seen.findings if each.severity == "error"):
            maker = seen.makers.get(fault.graph or 0, item.nodeid)
            earlier = f"\nThe graph was captured earlier, for {maker}." * (maker != item.nodeid)
            self._faults.append(f"{_heading(fault)}\n{as_text(render(finding_cards([fault])))}{earlier}")
        self._faults += seen.gaps

    def _take_faults(self) -> str:
        faults, self._faults = self._faults, []
        return "\n\n".join(faults)


def _heading(finding: Finding) -> str:
    return finding.code + f" at {PurePath(finding.file or '').name}:{finding.line}" * bool(finding.file)
