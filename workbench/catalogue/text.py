"""Reading files as people save them, and naming what they probably meant."""

import difflib
import json
import stat
from collections.abc import Iterable
from pathlib import Path

from workbench.records.errors import BadInput


def read_bytes(path: Path, limit_bytes: int) -> bytes:
    try:
        if not stat.S_ISREG(path.stat().st_mode):
            raise BadInput(f"{path}: this is not a file.")
        with path.open("rb") as file:
            data = file.read(limit_bytes + 1)
    except FileNotFoundError:
        raise BadInput(f"{path}: there is no such file.") from None
    except OSError as error:
        raise BadInput(f"{path}: it cannot be read ({error.strerror}).") from error
    if len(data) > limit_bytes:
        raise BadInput(f"{path}: it is larger than the limit of {limit_bytes >> 20} MB.")
    return data


def decode_text(data: bytes) -> str:
    """UTF-8 or UTF-16, with or without a byte-order mark, and with any line ending."""
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError:
        raise BadInput("it is not UTF-8 or UTF-16 text. Save it as UTF-8.") from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def suggestion(word: str, known: Iterable[str]) -> str:
    """A sentence that names the nearest known word, or else all of them."""
    by_case = {name.casefold(): name for name in known}
    by_leaf = {name.rpartition("/")[2]: full for name, full in by_case.items()} | by_case
    if near := difflib.get_close_matches(word.casefold()[:200], by_leaf, n=1):
        return f"Did you mean {by_leaf[near[0]]!r}?"
    return f"Choose from: {', '.join(by_case.values())}." if by_case else "There are none to choose from."
