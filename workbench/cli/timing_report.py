from collections.abc import Sequence
from typing import Any

from workbench.formats.rendering.terminal import render_section
from workbench.records.recording import Recording
from workbench.records.run import Run
from workbench.views.sweep import sweep


def crossover_report(runs: Sequence[Run], recordings: Sequence[Recording]) -> list[Any]:
    return list(render_section(sweep(runs, recordings)))
