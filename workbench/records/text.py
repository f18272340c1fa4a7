"""Text from a file or a user, made safe to print, draw or put in a spreadsheet."""

import re

# Control characters, those that reorder a line, and what XML cannot hold: lone surrogates, U+FFFE and U+FFFF.
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
_BREAKS = re.compile(r"[\t\r\n]+")


def printable(text: str) -> str:
    """Tabs and line ends stay."""
    return _UNPRINTABLE.sub("?", text.replace("\r\n", "\n"))


def printable_line(text: str) -> str:
    return printable(_BREAKS.sub(" ", text))
