"""A run's log, with its tracebacks cut down to the user's part."""

import re

_HEAD = r"^Traceback \(most recent call last\):\n"
_OUR_FRAME = re.compile(r'^  File "[^"\n]*/workbench/(?:probe|graphs|jobs)/[^"\n]*", line .*\n(?:    .*\n)*', re.M)
# What is left of an error that we raised and handled ourselves, on the way to the user's.
_HANDLED = re.compile(_HEAD + r"[^\s].*\n\nDuring handling of the above exception.*\n\n", re.M)


def users_part(log: str) -> str:
    return _HANDLED.sub("", _OUR_FRAME.sub("", log))
