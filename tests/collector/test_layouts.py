"""The collector reads CUPTI's records by NVIDIA's headers. cupti-python, built apart from them, must agree."""

import re
import subprocess

import pytest

from workbench.probe.collector import build

SHARED = ["start", "end", "deviceId", "streamId", "correlationId", "graphId", "graphNodeId"]
READ = {
    "Kernel10": [*SHARED, "name", "gridX", "gridY", "gridZ", "blockX", "blockY", "blockZ"],
    "Memcpy6": [*SHARED, "bytes", "copyKind", "srcKind", "dstKind"],
    "Memset4": [*SHARED, "bytes"],
}


def test_the_headers_lay_records_out_as_cupti_python_does():
    cupti = pytest.importorskip("cupti.cupti")
    source, used = ["#include <cupti.h>"], (build.SOURCES / "activity.c").read_text()
    assert set(re.findall(r"CUpti_Activity([A-Z][a-z]+\d+)", used)) == set(READ)
    for record, fields in READ.items():
        theirs = getattr(cupti, f"activity_{record.lower()}_dtype").fields
        for field in fields:
            offset = theirs[re.sub("([A-Z])", r"_\1", field).lower()][1]
            source.append(
                f'_Static_assert(__builtin_offsetof(CUpti_Activity{record}, {field}) == {offset}, "{field}");'
            )
    command = [*build.compiler(), *build.include_flags(), "-fsyntax-only", "-xc", "-"]
    subprocess.run(command, input="\n".join(source), text=True, check=True)
