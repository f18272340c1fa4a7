"""Whether the C++ of an extension's operator could switch autocast before a dispatch mode is reached."""

import functools
import mmap
import re
import struct
from typing import Any

import psutil
import torch

from workbench.graphs.optrace.describe import has_kernel
from workbench.graphs.state.code import is_builtin_file

# In the dispatcher's dump of an operator: the file of each kernel in C++ that runs before a mode does.
_EARLY_CPP = re.compile(r"^(?:CompositeImplicit)?Autograd\S*: registered at (.*\.(?:c\w*|h\w*)):\d+ ::", re.MULTILINE)
_TORCHS_OWN = re.compile(r"/(torch/csrc|aten/src)/")
_SWITCH = b"_ZN2at8autocast20set_autocast_enabled"  # at::autocast::set_autocast_enabled
_SECTION_TABLE = struct.Struct("<40xQ10xHH")  # of a 64-bit ELF file: offset, size of an entry, count
_SECTION = struct.Struct("<4xI16xQQI")  # type, offset, size, linked section
_DYNAMIC_SYMBOLS = 11
_ON = (
    "the C++ of {} may switch autocast on for what it calls, which Python cannot see, since its library uses "
    "at::autocast::set_autocast_enabled. Switch it from Python instead"
)
_OFF = (
    "the C++ of {} may switch autocast off for what it calls, which Python cannot see. Switch autocast off round it, "
    "or give it a rule with torch.library.register_autocast"
)


def hidden_autocast(func: Any, enabled: list[str]) -> str:
    """Why it cannot be recorded with autocast on for these devices, or nothing."""
    if func.namespace == "aten":
        return ""
    name = func.name()
    sources = [each for each in _EARLY_CPP.findall(torch._C._dispatch_dump(name)) if not _TORCHS_OWN.search(each)]
    if any(map(_library_switches, sources)):
        return _ON.format(name)
    has_rules = all(has_kernel(name, f"Autocast{device.upper()}") for device in enabled)
    return _OFF.format(name) if sources and not has_rules else ""


@functools.cache
def _library_switches(source: str) -> bool:
    """Of the loaded library that was built from this file. It holds the file's name, to register its operators."""
    for path in (each.path for each in psutil.Process().memory_maps()):
        if not re.search(r"\.so(\.\d+)*$", path) or is_builtin_file(path):
            continue
        try:
            with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as library:
                if _links_to(library, _SWITCH) and library.find(source.encode()) >= 0:
                    return True
        except (OSError, ValueError, struct.error):  # it was deleted or replaced after it was loaded
            continue
    return False


def _links_to(library: mmap.mmap, symbol: bytes) -> bool:
    """Reads only the names of its dynamic symbols, since CUDA's libraries run to gigabytes."""
    start, stride, count = _SECTION_TABLE.unpack_from(library)
    sections = [_SECTION.unpack_from(library, start + stride * at) for at in range(count)]
    names = (sections[link] for kind, _, _, link in sections if kind == _DYNAMIC_SYMBOLS)
    return any(library.find(symbol, offset, offset + size) >= 0 for _, offset, size, _ in names)
