"""A fault's broken and repaired twins: the source that differs, and which check tells them apart."""

import ast
import difflib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from workbench.analysis.catalogue import CATALOGUE
from workbench.records.run import Run

Line = tuple[int, str, bool]  # its number, its text, and whether the other twin lacks it
OURS = "The workbench"
_TWINS = re.compile(r"\b(?:broken|repaired)\b")
_ASKS = ("fixed", "'fixed' in sys.argv")  # of an experiment, and of a plain program
_SWITCH = re.compile(r"(?:, )?fixed: bool = False(?=\))")


@dataclass(frozen=True)
class Twins:
    """`source` defines the two steps as functions named `broken` and `repaired`, and `fixed` chooses."""

    broken: Run
    repaired: Run
    source: str

    @property
    def description(self) -> str:
        return ast.get_docstring(ast.parse(self.source)) or ""

    @property
    def steps(self) -> tuple[list[Line], list[Line]]:
        """Each twin's code, whole, so that a repair which begins outside the step can be copied."""
        one, other = (_twin(self.source, fixed) for fixed in (False, True))
        a, b = ([_TWINS.sub("step", text.removesuffix("  # fault")) for _, text in lines] for lines in (one, other))
        blocks = difflib.SequenceMatcher(None, a, b, autojunk=False).get_matching_blocks()
        shared = [{block[side] + at for block in blocks for at in range(block.size)} for side in (0, 1)]
        marked = (
            [(number, text, bool(text) and at not in same) for at, (number, text) in enumerate(lines)]
            for lines, same in zip((one, other), shared, strict=True)
        )
        return next(marked), next(marked)

    @property
    def alarms(self) -> dict[str, tuple[bool | None, bool | None]]:
        """By check: whether it objects to the broken twin, and to the repaired one. None where it could not run."""
        sides = [
            {
                check.name: None if check.passed is None else not check.passed
                for check in run.summary.checks
                if not check.ours
            }
            | {OURS: bool(run.summary.findings)}
            for run in (self.broken, self.repaired)
        ]
        return {name: (sides[0].get(name), alarm) for name, alarm in sides[1].items()}


def in_order(bundles: Mapping[str, tuple[Sequence[Run], Mapping[str, str]]]) -> dict[str, Twins]:
    """From each bundle's two runs and its sources. Silent faults come first, the dropped launch at their head."""
    gallery = {
        name: Twins(runs[0], runs[-1], next(iter(sources.values()))) for name, (runs, sources) in bundles.items()
    }

    def rank(name: str) -> tuple[bool, int]:
        summary = gallery[name].broken.summary
        return summary.verdict != "unsound", min((list(CATALOGUE).index(f.code) for f in summary.findings), default=0)

    return {name: gallery[name] for name in sorted(gallery, key=rank)}


def _twin(source: str, fixed: bool) -> list[tuple[int, str]]:
    """The file's numbered lines as one twin runs them, without the docstring or what only the other twin calls."""
    lines = _settled(source, fixed)
    module = ast.parse("\n".join(lines))
    unused = _names(ast.parse(source)) - _names(module)
    parts: list[ast.stmt] = [n for n in ast.walk(module) if isinstance(n, ast.FunctionDef) and n.name in unused]
    left_out = set()
    for node in parts + module.body[: bool(ast.get_docstring(module))]:
        first = min(each.lineno for each in (node, *getattr(node, "decorator_list", ())))
        left_out |= set(range(first, (node.end_lineno or first) + 1))
    shown: list[tuple[int, str]] = []
    for number, text in enumerate(lines, 1):
        if number not in left_out and (text or (shown and shown[-1][1])):
            shown.append((number, text if "fixed" in _names(module) else _SWITCH.sub("", text)))
    return shown[:-1] if shown and not shown[-1][1] else shown


def _settled(source: str, fixed: bool) -> list[str]:
    """Its lines, with each `A if fixed else B` that fits on one replaced by its outcome."""
    lines = [line.encode() for line in source.split("\n")]  # a node's columns count bytes
    choices = [n for n in ast.walk(ast.parse(source)) if isinstance(n, ast.IfExp) and ast.unparse(n.test) in _ASKS]
    for choice in sorted(choices, key=lambda node: -node.col_offset):
        if choice.lineno == choice.end_lineno:
            line, kept = lines[choice.lineno - 1], choice.body if fixed else choice.orelse
            outcome = line[kept.col_offset : kept.end_col_offset]
            lines[choice.lineno - 1] = line[: choice.col_offset] + outcome + line[choice.end_col_offset :]
    return [line.decode() for line in lines]


def _names(module: ast.Module) -> set[str]:
    return {node.id for node in ast.walk(module) if isinstance(node, ast.Name)}
