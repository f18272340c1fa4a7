"""A demo as TOML, and as one file: a bundle of its runs, with the TOML as one more member."""

import io
import itertools
import tomllib
import zipfile
import zlib
from pathlib import Path
from typing import Any

import msgspec
import tomli_w

from workbench.records.demo import Demo
from workbench.records.errors import BadInput

MAX_TOML_BYTES = 1 << 20
_MEMBER = "demo.toml"


def parse_demo(text: str, subject: str = "The demo") -> Demo:
    try:
        return msgspec.convert(_tidied(tomllib.loads(text)), Demo)
    except msgspec.ValidationError as error:
        raise BadInput(f"{subject} is not valid: {error}.") from None
    except (ValueError, RecursionError) as error:
        raise BadInput(f"{subject} is not valid TOML: {error}.") from None


def dump_demo(demo: Demo) -> str:
    fields = msgspec.to_builtins(demo)
    # One table at a time, or short steps would be run together on one line.
    steps = [f"\n[[step]]\n{_dump_step(step)}" for step in fields.pop("step")]
    return tomli_w.dumps(fields, multiline_strings=True) + "".join(steps)


def with_demo(bundle: bytes, demo: Demo) -> bytes:
    buffer = io.BytesIO(bundle)
    with zipfile.ZipFile(buffer, "a") as archive:
        archive.writestr(zipfile.ZipInfo(_MEMBER), dump_demo(demo), zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


def demo_in(source: bytes | Path) -> Demo | None:
    """None for a plain bundle, or for a file that is no zip."""
    file = io.BytesIO(source) if isinstance(source, bytes) else source
    if not zipfile.is_zipfile(file):
        return None
    try:
        with zipfile.ZipFile(file) as archive:
            if _MEMBER not in archive.namelist():
                return None
            member = archive.getinfo(_MEMBER)
            if member.file_size > MAX_TOML_BYTES or member.compress_type not in (
                zipfile.ZIP_STORED,
                zipfile.ZIP_DEFLATED,
            ):
                raise ValueError(f"it is over {MAX_TOML_BYTES >> 20} MB, or not compressed with deflate")
            with archive.open(member) as opened:
                text = opened.read(MAX_TOML_BYTES + 1).decode()
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, ValueError, RuntimeError) as error:
        raise BadInput(f"The file's demo is damaged: {error}.") from error
    return parse_demo(text, "The file's demo")


def _tidied(demo: dict[str, Any]) -> dict[str, Any]:
    """A choice may be written in any letter case, as in a config."""
    steps = [step for step in demo["step"] if isinstance(step, dict)] if isinstance(demo.get("step"), list) else []
    tables = [table for step in steps for table in (step, step.get("run"), step.get("baseline"))]
    for table, key in itertools.product(tables, ("view", "graph")):
        if isinstance(table, dict) and isinstance(table.get(key), str):
            table[key] = table[key].strip().lower()
    return demo


def _dump_step(step: dict[str, object]) -> str:
    if any(isinstance(value, dict) for value in step.values()):
        raise ValueError("A step's runs are looked up before it is written.")
    return tomli_w.dumps(step, multiline_strings=True)
