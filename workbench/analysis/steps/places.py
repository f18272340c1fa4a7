"""Where in the timeline a step, an operation or a gap is shown."""

from workbench.records.recording import Recording

_CONTEXT = 1.5  # lengths of what is shown, on each side of it
_LEAST_NS = 20_000


class Places:
    def __init__(self, recording: Recording) -> None:
        self._ops = recording.ops
        tables = recording.ops, recording.calls, recording.ranges
        self._origin_ns = min((int(table["start_ns"][0]) for table in tables if len(table)), default=0)

    def span_of(self, op: int) -> tuple[int, int]:
        return int(self._ops["start_ns"][op]), int(self._ops["end_ns"][op])

    def query(self, span_ns: tuple[int, int], op: int | None = None) -> dict[str, str]:
        """As `timeline.Place` reads it. That module needs pandas, which the terminal does without."""
        length_ns = span_ns[1] - span_ns[0]
        margin_ns = 0.03 * length_ns if op is None else max(_CONTEXT * length_ns, _LEAST_NS)
        low, high = (
            f"{(ns - self._origin_ns) / 1000:.3f}" for ns in (span_ns[0] - margin_ns, span_ns[1] + margin_ns + 1)
        )
        return {"view": "whole", "from": low, "to": high} | ({} if op is None else {"pick": f"op-{op}"})
