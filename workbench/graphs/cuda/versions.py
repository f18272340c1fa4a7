"""Which releases of torch the library works with. This module imports no torch, so that `doctor` can ask it."""

import re

OLDEST = (2, 11)
TESTED = ((2, 11), (2, 13), (2, 14), (2, 16))


def too_old(version: str) -> str:
    """A sentence if this release cannot be used, or nothing."""
    if not (release := _release(version)) or release >= OLDEST:
        return ""
    return f"torch {version} is too old for Graphed and folded replay: install torch {_text(OLDEST)} or newer."


def untested(version: str) -> str:
    """What to add to the cause of a failure that a change in torch could explain, or nothing."""
    if _release(version) in TESTED:
        return ""
    return f" (torch {version} is untested; the tested releases are {', '.join(map(_text, TESTED))})"


def _release(version: str) -> tuple[int, ...]:
    found = re.match(r"(\d+)\.(\d+)", version)
    return tuple(map(int, found.groups())) if found else ()


def _text(release: tuple[int, ...]) -> str:
    return ".".join(map(str, release))
