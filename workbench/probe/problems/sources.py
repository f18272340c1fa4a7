"""Code that arrived inside JSON, as files: Triton and CuTe-DSL read a kernel's source from disk."""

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


class Package:
    """It is kept in the cache under a hash of its content, so a finding's file can still be opened after the run."""

    def __init__(self, name: str, files: Mapping[str, str]) -> None:
        digest = hashlib.sha256(repr(sorted(files.items())).encode()).hexdigest()[:16]
        self._name = f"{re.sub(r'[^A-Za-z0-9]+', '_', name)[:60]}_{digest}"
        self._folder = platformdirs.user_cache_path("workbench") / "solutions" / self._name
        try:
            for path, text in files.items():
                _write(self._folder / path, text)
        except OSError as error:
            raise WorkbenchError(
                f"{self._folder} cannot be written: {error.strerror}. Set XDG_CACHE_HOME to a folder that can."
            ) from error
        # Its files may import each other by relative names, or by plain ones.
        sys.path[:0] = [str(self._folder.parent), str(self._folder)]
        importlib.invalidate_caches()

    def load(self, file: str) -> ModuleType:
        """Afresh, so that no graph or buffer that it caches passes from one twin to the next."""
        for name, module in list(sys.modules.items()):
            if (getattr(module, "__dict__", {}).get("__file__") or "").startswith(f"{self._folder}/"):
                del sys.modules[name]
        return importlib.import_module(".".join((self._name, *PurePosixPath(file).with_suffix("").parts)))


def _write(path: Path, text: str) -> None:
    """Whole or not at all, since another run may be importing the same file."""
    data = text.encode()
    if path.is_file() and path.read_bytes() == data:
        return
    make_private_folder(path.parent)
    write_whole(path, data)
