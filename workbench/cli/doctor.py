"""What is installed, and what is missing."""

import platform
import shutil
from collections.abc import Iterator
from typing import NamedTuple

from workbench.catalogue.folders import user_folder
from workbench.cli.console import AsJson, print_json, show
from workbench.graphs.cuda.versions import too_old
from workbench.jobs import gpu
from workbench.lab import Lab
from workbench.probe.collector import build
from workbench.records.errors import WorkbenchError

_PACKAGES = {  # by distribution: its module, and what needs it
    "torch": ("torch", "every run"),
    "cuda-bindings": ("cuda.bindings", "looking inside graphs"),
    "triton": ("triton", "the Triton experiments"),
    "nvidia-cutlass-dsl": ("cutlass", "the CuTe-DSL experiments"),
    "streamlit": ("streamlit", "the app"),
}


class _Item(NamedTuple):
    name: str
    ok: bool
    detail: str


def doctor(as_json: AsJson = False) -> None:
    """Say what is installed and what is missing."""
    from workbench.formats.rendering.terminal import plain, table

    with Lab(read_only=True) as lab:
        items = [
            _Item("Python", True, platform.python_version()),
            _gpu(),
            *_collector(),
            *_packages(),
            _store(lab),
            *_catalogue(lab),
        ]
        problem = lab.jobs.gpu_problem()
    if as_json:
        return print_json({"can_run": not problem, "problem": problem, "items": [item._asdict() for item in items]})
    rows = table("Part", "State", "Detail")
    for item in items:
        rows.add_row(plain(item.name), plain("ok", "green") if item.ok else plain("problem", "red"), plain(item.detail))
    verdict = f"GPU work cannot run here, but recorded runs open. {problem}" if problem else "Ready to run on the GPU."
    show(plain(verdict, "bold"), "", rows)


def _gpu() -> _Item:
    found = gpu.find_gpu()
    return _Item("GPU", bool(found), f"{found.name}, driver {found.driver}" if found else "None found")


def _collector() -> Iterator[_Item]:
    """It is built here, so that a compiler that fails shows now and not in a run."""
    try:
        build.built()
        yield _Item("Collector", True, f"Built with {build.compiler()[0]}")
    except WorkbenchError as error:
        yield _Item("Collector", False, str(error))
    found = bool(shutil.which("addr2line"))
    yield _Item("addr2line", found, "present" if found else "Missing; needed for lines of C++. It is in binutils.")


def _packages() -> Iterator[_Item]:
    from importlib import metadata

    for package, (module, need) in _PACKAGES.items():
        if not gpu.is_installed(module):
            yield _Item(package, False, f"Missing; needed for {need}. It is in requirements.txt.")
        else:
            version = next((each.version for each in metadata.distributions(name=package)), "present")
            problem = too_old(version) if package == "torch" else ""
            yield _Item(package, not problem, problem or version)


def _store(lab: Lab) -> _Item:
    try:
        return _Item("Store", True, f"{lab.store.path}; runs: {lab.runs.count():,}")
    except WorkbenchError as error:
        return _Item("Store", False, str(error))


def _catalogue(lab: Lab) -> Iterator[_Item]:
    experiments = lab.catalogue.experiments()
    yield _Item("Experiments", bool(experiments), f"{len(experiments)} in the catalogue; yours go in {user_folder()}")
    yield from (_Item(each.name, False, each.problem) for each in experiments if each.problem)
