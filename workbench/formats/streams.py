"""A file's content a block at a time, whether it was gzipped, and in whichever encoding it was saved."""

import codecs
import gzip
import itertools
import json
import zlib
from collections.abc import Iterator
from typing import IO

from workbench.formats import limits
from workbench.records.errors import BadInput

BLOCK_BYTES = 1 << 20


def unpacked(file: IO[bytes]) -> Iterator[bytes]:
    size_bytes = file.seek(0, 2)
    file.seek(0)
    packed = file.read(2) == b"\x1f\x8b"
    file.seek(0)
    source, total = gzip.GzipFile(fileobj=file) if packed else file, 0
    try:
        while block := source.read(BLOCK_BYTES):
            total += len(block)
            if max(total, size_bytes) > limits.MAX_UNPACKED_BYTES:
                raise BadInput(f"it holds more than the limit of {limits.MAX_UNPACKED_BYTES >> 30} GB")
            if total > max(limits.RATIO_APPLIES_FROM_BYTES, limits.MAX_PACKING_RATIO * file.tell()):
                raise BadInput(f"it unpacks to more than the limit of {limits.MAX_PACKING_RATIO} times its size")
            yield block
    except EOFError:
        raise BadInput("it is cut short: the gzip stream has no end. Copy or record it again") from None
    except (gzip.BadGzipFile, zlib.error) as error:
        raise BadInput(f"its gzip stream is damaged ({error})") from None


def as_utf8(first: bytes, rest: Iterator[bytes]) -> Iterator[bytes]:
    blocks = itertools.chain([first], rest)
    if (encoding := json.detect_encoding(first)) == "utf-8":
        return blocks
    return (text.encode() for text in codecs.iterdecode(blocks, encoding, "replace"))
