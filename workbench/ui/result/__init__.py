"""One run, live or finished."""
