"""New experiments, copied into the user's folder from a template or from another experiment."""

import importlib.util
import re
from pathlib import Path

from workbench.catalogue.experiments import MAX_SOURCE_BYTES, Experiment, catalogue_experiment
from workbench.catalogue.folders import SHIPPED, find_files, user_folder
from workbench.catalogue.text import read_bytes, suggestion
from workbench.files import make_private_folder, write_whole
from workbench.records.errors import BadInput, WorkbenchError

TEMPLATES = {
    "step": "a few tensor operations",
    "model": "an nn.Module's forward pass",
    "kernel": "a Triton kernel with a reference",
    "cpu": "a step on CPU tensors, which needs no GPU",
}
CPU_TEMPLATE = "cpu"
_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_-]{0,59}")


def create_experiment(name: str, template: str) -> Experiment:
    """The name is one word and the template is looked up, so both are safe to take from a browser."""
    name = name.strip().removesuffix(".py")
    if not _NAME.fullmatch(name):
        raise BadInput("An experiment's name is up to 60 letters, digits, _ and -, from a letter on, such as my_step.")
    if name in (known := find_files(".py")):
        raise BadInput(f"There is already an experiment {name!r}, in {known[name]}. Choose another name.")
    if _is_module(name):
        raise BadInput(f"{name}.py would hide Python's module {name} from your experiments. Choose another name.")
    _write_new(user_folder() / f"{name}.py", read_bytes(_source(template, known), MAX_SOURCE_BYTES))
    return catalogue_experiment(name)


def _is_module(name: str) -> bool:
    """An experiment's own folder comes first on its import path. A bare folder of that name is no loss."""
    spec = importlib.util.find_spec(name)
    return spec is not None and spec.origin is not None


def _source(template: str, experiments: dict[str, Path]) -> Path:
    sources = experiments | {name: SHIPPED / "_templates" / f"{name}.py" for name in TEMPLATES}
    if template not in sources:
        hint = suggestion(template, sources if "/" in template else TEMPLATES)
        raise BadInput(f"There is no template or experiment {template!r}. {hint}")
    return sources[template]


def _write_new(path: Path, source: bytes) -> None:
    try:
        make_private_folder(path.parent)
        write_whole(path, source, overwrite=False)
    except OSError as error:
        raise WorkbenchError(f"{path} cannot be written: {error.strerror}.") from error
