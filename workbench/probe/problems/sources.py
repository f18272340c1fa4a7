"""Code that arrived inside JSON, as files: compilers, Triton and CuTe-DSL read their source from disk."""

import hashlib
import importlib
import re
import sys
from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from types import ModuleType

import platformdirs

from workbench.files import make_private_folder, write_whole
from workbench.records.errors import WorkbenchError


def cached_sources(name: str, files: Mapping[str, str]) -> Path:
    """A folder in the cache, under a hash of its content, so a finding's file can still be opened after the run."""
    digest = hashlib.sha256(repr(sorted(files.items())).encode()).hexdigest()[:16]
    safe_name = re.sub(r"[^A-Za-z0-9]+", "_", name)[:60]
    folder = platformdirs.user_cache_path("workbench").resolve() / "solutions" / f"{safe_name}_{digest}"
    try:
        for path, text in files.items():
            _write(folder / path, text)
    except OSError as error:
        raise WorkbenchError(
            f"{folder} cannot be written: {error.strerror}. Set XDG_CACHE_HOME to a folder that can."
        ) from error
    return folder


class Package:
    def __init__(self, name: str, files: Mapping[str, str]) -> None:
        self._folder = cached_sources(name, files)
        # Its files may import each other by relative names, or by plain ones.
        sys.path[:0] = [str(self._folder.parent), str(self._folder)]
        importlib.invalidate_caches()

    def load(self, file: str) -> ModuleType:
        """Afresh, so that no graph or buffer that it caches passes from one twin to the next."""
        for name, module in list(sys.modules.items()):
            if (getattr(module, "__dict__", {}).get("__file__") or "").startswith(f"{self._folder}/"):
                del sys.modules[name]
        return importlib.import_module(".".join((self._folder.name, *PurePosixPath(file).with_suffix("").parts)))


def _write(path: Path, text: str) -> None:
    """Whole or not at all, since another run may be importing the same file."""
    data = text.encode()
    if path.is_file() and path.read_bytes() == data:
        return
    make_private_folder(path.parent)
    write_whole(path, data)
