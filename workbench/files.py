"""Writing files: whole or not at all, and no more widely readable than their owner meant."""

import contextlib
import os
import shutil
import tempfile
from pathlib import Path

from workbench.records.errors import BadInput, WorkbenchError

PRIVATE_FILE, _PRIVATE_FOLDER = 0o600, 0o700


def make_private_folder(folder: Path) -> None:
    """Each part of the path that is missing is made for the owner alone. Those that exist stay as they are."""
    for each in reversed((folder, *folder.parents)):
        if not each.exists():
            each.mkdir(_PRIVATE_FOLDER, exist_ok=True)


def write_whole(path: Path, data: bytes, *, overwrite: bool = True, private: bool = False) -> None:
    """A full disk leaves neither half a file nor a damaged older one, and an older one's permissions stay.

    A symbolic link is followed, and a pipe or a device is written as it is.
    """
    if overwrite and path.exists() and not path.is_file():
        path.write_bytes(data)
        return
    target = Path(os.path.realpath(path))
    with tempfile.TemporaryDirectory(prefix=".", dir=target.parent) as folder:
        draft = Path(folder, target.name)
        draft.touch(PRIVATE_FILE if private else 0o666)
        with draft.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        if not overwrite:
            target.touch(PRIVATE_FILE, exist_ok=False)
        elif target.exists():
            _copy_permissions(target, draft)
        draft.replace(target)


def _copy_permissions(old: Path, new: Path) -> None:
    with contextlib.suppress(PermissionError):
        os.chown(new, -1, old.stat().st_gid)
    shutil.copystat(old, new)  # the mode, and any access control list
    os.utime(new)
    if new.stat().st_gid != old.stat().st_gid:  # what the old group could do is not for another
        new.chmod(new.stat().st_mode & ~0o070)


def save(path: Path, data: bytes) -> None:
    """To where the user asked, or else with a message for them."""
    try:
        write_whole(path, data)
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError, PermissionError) as error:
        raise BadInput(f"{path} cannot be written: {error.strerror}.") from None
    except OSError as error:
        raise WorkbenchError(f"{path} cannot be written: {error.strerror}.") from error
