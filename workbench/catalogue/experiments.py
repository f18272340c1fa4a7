"""Finding experiments and reading what they say about themselves."""

import ast
import os
import re
import shlex
from dataclasses import dataclass, field
from pathlib import Path

from workbench.catalogue.flashinfer import read_solution
from workbench.catalogue.folders import find_files
from workbench.catalogue.kernelbench import is_problem, problem_params
from workbench.catalogue.params import Param, is_unicode
from workbench.catalogue.signature import module_names, read_params
from workbench.catalogue.text import read_bytes, suggestion
from workbench.records.config import GraphMode
from workbench.records.errors import BadInput

MAX_SOURCE_BYTES = 16 << 20
_CAPTURES = re.compile(
    r"^(?![ \t]*(//|/?\*))[^#\n]*"  # outside the comments of Python and C++
    r"(CUDAGraph\(|cuda\.graph\(|capture_begin\(|BeginCapture|make_graphed_callables\(|.reduce-overhead.|GraphLaunch\()",
    re.M,
)
_USES_GPU = re.compile("cuda|triton|cutlass|cupy")


@dataclass(frozen=True)
class Experiment:
    name: str  # in the catalogue, or else the absolute path
    path: Path
    description: str = ""
    params: list[Param] = field(default_factory=list)
    problem: str | None = None  # why it cannot be run
    graph: GraphMode = "capture"  # unless a config says otherwise
    on_cpu: bool = False  # as far as its text shows, its defaults use no GPU
    is_program: bool = False  # a plain script, which is watched and cannot be run as an experiment

    @property
    def short_name(self) -> str:
        return self.path.name if os.path.isabs(self.name) else self.name


def list_entries() -> list[Experiment]:
    """Experiments and plain programs."""
    return [_read(name, path) for name, path in catalogue_paths().items()]


def catalogue_experiment(name: str) -> Experiment:
    """The name is looked up and never joined to a folder, so it is safe to take from a browser."""
    paths = catalogue_paths()
    if name not in paths:
        raise BadInput(f"There is no experiment {name!r} in the catalogue. {suggestion(name, paths)}")
    return _read(name, paths[name])


def find_experiment(target: str, folder: Path = Path()) -> Experiment:
    """By catalogue name, or by the path from `folder` of a `.py` or of a flashinfer-bench solution's `.json`."""
    if not target.lower().endswith((".py", ".json")):
        return catalogue_experiment(target)
    paths, stem = catalogue_paths(), target.rpartition(".")[0]
    path = absolute(target, folder)
    if not os.path.lexists(path) and stem in paths:
        return catalogue_experiment(stem)
    return _read(next((name for name, known in paths.items() if known == path), str(path)), path)


def absolute(name: str, folder: Path = Path()) -> Path:
    path = os.path.abspath(folder / os.path.expanduser(name)) if "\0" not in name else name
    if "\0" in path or not is_unicode(path):
        raise BadInput(f"{name!a} is not a valid UTF-8 file name.")
    return Path(path)


def parse_source(path: Path) -> ast.Module:
    source = read_bytes(path, MAX_SOURCE_BYTES)
    if b"\0" in source:
        raise BadInput(f"{path}: it is not UTF-8 text, so Python cannot read it. Save it as UTF-8.")
    try:
        return ast.parse(source, str(path))
    except SyntaxError as error:
        raise BadInput(f"{path}:{error.lineno or 1}: syntax error: {error.msg}.") from None
    except (ValueError, RecursionError, MemoryError) as error:
        raise BadInput(f"{path}: Python cannot parse it ({error}).") from None


def catalogue_paths() -> dict[str, Path]:
    solutions = {name: path for name, path in find_files(".json").items() if "solutions" in name.split("/")[:-1]}
    return dict(sorted((solutions | find_files(".py")).items()))


def _graph_for(sources: list[str]) -> GraphMode:
    """A benchmark's solution that holds a graph of its own is audited as it stands: captures cannot be nested."""
    return "off" if any(map(_CAPTURES.search, sources)) else "capture"


def _read_solution(name: str, path: Path) -> Experiment:
    try:
        found = read_solution(path)
    except BadInput as error:
        return Experiment(name, path, problem=str(error))
    description = found.solution.description or found.definition.description or ""
    graph = _graph_for([source.content for source in found.solution.sources])
    return Experiment(name, path, description, found.params, graph=graph)


def _read(name: str, path: Path) -> Experiment:
    if path.suffix.lower() == ".json":
        return _read_solution(name, path)
    try:
        module = parse_source(path)
    except BadInput as error:
        return Experiment(name, path, problem=str(error))
    description = ast.get_docstring(module) or _build_docstring(module)
    try:
        if is_problem(module):
            graph = _graph_for([ast.unparse(node) for node in module.body if not isinstance(node, ast.Expr)])
            return Experiment(name, path, description, problem_params(module), graph=graph)
        params = read_params(module)
        return Experiment(name, path, description, params, on_cpu=_is_on_cpu(module, params))
    except (BadInput, RecursionError) as error:
        is_program = _is_program(module)
        hint = f" To audit it as a plain program: workbench watch {shlex.quote(str(path))}" * is_program
        return Experiment(name, path, description, problem=f"{path}: {error}{hint}", is_program=is_program)


def _is_program(module: ast.Module) -> bool:
    """Whether running the file does anything. Beside a `build` that is at fault, only a main guard says so."""
    if any(isinstance(node, ast.If) and "__main__" in ast.unparse(node.test) for node in module.body):
        return True
    statements = (node.value if isinstance(node, ast.Expr) else node for node in module.body)
    acts = any(isinstance(node, ast.Call | ast.For | ast.While | ast.With) for node in statements)
    return acts and "build" not in module_names(module)


def _is_on_cpu(module: ast.Module, params: list[Param]) -> bool:
    if device := next((param for param in params if param.name == "device"), None):
        return device.default == "cpu"
    code = (ast.unparse(node) for node in module.body if not isinstance(node, ast.Expr))
    return not any(map(_USES_GPU.search, code))


def _build_docstring(module: ast.Module) -> str:
    builds = (node for node in module.body if isinstance(node, ast.FunctionDef) and node.name == "build")
    return next((ast.get_docstring(node) or "" for node in builds), "")
