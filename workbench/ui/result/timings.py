"""Times by every method side by side, for one run or several."""

from collections.abc import Mapping, Sequence

import streamlit as st

from workbench.analysis.comparison import Reading
from workbench.analysis.methods import METHOD_NOTES, speed_up_notes
from workbench.analysis.statistics import Ratio
from workbench.analysis.timings import EAGER, REPLAY_ALONE
from workbench.analysis.words import count, microseconds
from workbench.charts.timings import mode_name, timings_chart
from workbench.records.run import Run
from workbench.ui.shell.markup import Html, Tone, faint, pill, show, table, tag
from workbench.ui.shell.session import lab

_OUTCOMES: dict[str, Tone] = {"faster": "good", "slower": "caution"}


def show_timings(runs: Mapping[str, Run]) -> None:
    """`runs` is by a short name, which may be empty. The first is the baseline, and one at least has times."""
    found = lab().runs.compare([run.id for run in runs.values()]).readings
    methods = list(dict.fromkeys(reading.timing.method for reading in found))
    rows: list[list[object]] = [["", *methods, "event ÷ cupti"], *_rows(runs, found, methods)]
    head, *body = rows if any(reading.event_to_cupti for reading in found) else [row[:-1] for row in rows]
    show(table(head, body))
    if len(found) > 1:
        st.altair_chart(timings_chart({name: run.summary.timings for name, run in runs.items()}), width="stretch")
    if caveats := speed_up_notes([reading.timing for reading in found if reading.speedup]):
        st.caption(" ".join(caveats))
    if any(reading.against_baseline for reading in found):
        st.caption("In brackets is each ratio's 95% interval. It is ambiguous if that cannot tell the two apart.")
    if (modes := {reading.timing.mode for reading in found}) & REPLAY_ALONE and modes - REPLAY_ALONE - {EAGER}:
        st.caption(
            "`capture` and `folded` are timed as the replay alone, and `regions` and `reduce-overhead` as a whole "
            "call, which copies its inputs. A ratio between the two kinds counts the copies on both sides, as "
            "each verdict does, and is given only by a clock that timed them."
        )
    if not all(reading.timing.trusted for reading in found):
        st.caption("An untrusted time was really measured, but of work that may be incomplete. It gets no speed-up.")
    with st.expander("What each method includes, and when to believe it"):
        notes = [(name, note.includes, note.believe) for name, note in METHOD_NOTES.items() if name in methods]
        show(table(("Method", "Includes", "Believe it"), notes))


def _rows(runs: Mapping[str, Run], found: Sequence[Reading], methods: Sequence[str]) -> list[list[object]]:
    names = {run.id: name for name, run in runs.items()}
    groups: dict[tuple[str, str], dict[str, Reading]] = {}
    for reading in found:
        groups.setdefault((reading.run, reading.timing.mode), {})[reading.timing.method] = reading
    rows: list[list[object]] = []
    for (run_id, mode), own in groups.items():
        cells = [_cell(own[method], next(iter(runs))) if method in own else faint("not timed") for method in methods]
        ratio = next(iter(own.values())).event_to_cupti
        rows.append([tag("b", f"{names[run_id]} {mode_name(mode)}"), *cells, _times(ratio) if ratio else "–"])
        if any(copies := [_with_copies(own.get(method)) for method in methods]):
            rows.append([faint("with its input copies"), *copies, ""])
    return rows


def _with_copies(reading: Reading | None) -> Html | str:
    if reading is None or reading.with_copies_us is None:
        return ""
    return faint(microseconds(reading.with_copies_us))


def _cell(reading: Reading, baseline: str) -> Html:
    timing = reading.timing
    spread = f"middle half {microseconds(timing.p25_us).removesuffix(' µs')}–{microseconds(timing.p75_us)}"
    parts = [tag("b", microseconds(timing.median_us), " ")]
    if not timing.trusted:
        parts.append(pill("untrusted", "bad"))
    elif reading.speedup:
        parts.append(tag("span", _gain(reading.speedup)))
    parts.append(faint(f"{spread}, {count(timing.count, 'sample')}"))
    if reading.mostly_floor:
        parts.append(pill("mostly this clock's floor", "caution"))
    if ratio := reading.against_baseline:
        parts.append(change(ratio, f"{baseline}'s time" + ", with input copies" * reading.ratio_has_copies))
    return tag("div", *parts)


def change(ratio: Ratio, of: str = "the time") -> Html:
    interval = f"{_times(ratio.value)} {of} ({ratio.low:.2f}–{ratio.high:.2f})"
    return tag("div", pill(ratio.outcome, _OUTCOMES.get(ratio.outcome, "plain")), tag("span", interval, style="faint"))


def _gain(speedup: float) -> str:
    return f"speed-up {_times(speedup)}" if speedup >= 1 else f"{_times(1 / speedup)} eager's time"


def _times(ratio: float) -> str:
    return f"{ratio:.2f}×" if ratio >= 0.1 else f"{ratio:.2g}×"
