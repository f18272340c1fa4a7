"""Lines of native code from its debug information, through addr2line."""

import contextlib
import re
import shutil
import subprocess

from workbench.analysis.reduce.stacks import Frame

_PLACE = re.compile(r"(.+):(\d+)(?: \(discriminator \d+\))?")


class Symbols:
    """One addr2line stays open for each binary, since reading a large one takes seconds."""

    def __init__(self) -> None:
        self._readers: dict[str, subprocess.Popen[str]] = {}
        self._known: dict[tuple[str, int], list[Frame]] = {}

    @property
    def pids(self) -> set[int]:
        return {reader.pid for reader in self._readers.values()}

    def frames(self, binary: str, offset: int) -> list[Frame]:
        """The function at that offset, after those that were inlined there. With no debug information, no line."""
        if (binary, offset) not in self._known:
            self._known[binary, offset] = []
            if shutil.which("addr2line"):
                with contextlib.suppress(OSError):
                    self._known[binary, offset] = self._ask(binary, offset)
        return self._known[binary, offset]

    def close(self) -> None:
        while self._readers:
            with contextlib.suppress(OSError), self._readers.popitem()[1] as reader:
                reader.kill()

    def _ask(self, binary: str, offset: int) -> list[Frame]:
        if binary not in self._readers:
            command = ["addr2line", "--addresses", "--functions", "--inlines", "--demangle", f"--exe={binary}"]
            pipe, nowhere = subprocess.PIPE, subprocess.DEVNULL
            self._readers[binary] = subprocess.Popen(
                command, stdin=pipe, stdout=pipe, stderr=nowhere, text=True, errors="replace", start_new_session=True
            )
        reader = self._readers[binary]
        assert reader.stdin and reader.stdout
        print(f"{offset:#x}\n0", file=reader.stdin, flush=True)  # the answer for address 0 shows where ours ends
        lines = []
        for line in reader.stdout:
            if re.fullmatch(r"0x0+\n", line):
                break
            lines.append(line.rstrip("\n"))
        lines = lines[next((at for at, line in enumerate(lines) if line.startswith("0x")), len(lines)) + 1 :]
        frames = []
        for function, place in zip(lines[::2], lines[1::2], strict=False):
            found = _PLACE.fullmatch(place)
            file, number = (found[1], int(found[2])) if found and found[1] != "??" else (binary, 0)
            frames.append(Frame(file, number, function.replace("??", "")))
        return frames
