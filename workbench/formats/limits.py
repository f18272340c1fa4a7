"""How much a file may hold. Each is far above what profilers write, and low enough to refuse a bomb in seconds."""

MAX_UNPACKED_BYTES = 16 << 30
MAX_PACKING_RATIO = 200  # real traces shrink 10 to 30 times
RATIO_APPLIES_FROM_BYTES = 64 << 20
MAX_EVENTS = 100_000_000
MAX_EVENT_BYTES = 32 << 20  # of one JSON event, or of the metadata round them all
MAX_PROCESSES = 2048  # in one run, and files in one import
MAX_NESTING = 200
