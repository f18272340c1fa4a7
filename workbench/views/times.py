"""Times by every method, for one run or several."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from workbench.analysis.comparison import Reading
from workbench.analysis.methods import METHOD_NOTES
from workbench.analysis.statistics import Ratio
from workbench.analysis.timings import EAGER, REPLAY_ALONE
from workbench.analysis.words import microseconds
from workbench.records.summary import Timing
from workbench.views import words
from workbench.views.blocks import Block, Cell, Chart, Fold, Section, Table, Tag, Text, Tone, count_cell, time_cell
from workbench.views.subject import Subject

_OUTCOMES: dict[str, Tone] = {"faster": "good", "slower": "bad", "ambiguous": "caution"}
_UNTIMED = "This run was not timed. To see whether the graph is faster, run it again with a timing method."


@dataclass(frozen=True)
class Medians:
    """By a short name for each run, which may be empty."""

    timings: Mapping[str, Sequence[Timing]]


def times(subject: Subject) -> Section:
    run = subject.run
    if subject.readings:
        return Section("times", "Times", time_blocks(subject.readings, {run.id: ""}))
    untimed = run.status == "done" and run.config and not run.config.methods and run.summary.verdict
    return Section("times", "", [Text(_UNTIMED, faint=True)] if untimed else [])


def time_blocks(readings: Sequence[Reading], names: Mapping[str, str]) -> list[Block]:
    """`names` has a short name for each run's id, the baseline's first."""
    methods = list(dict.fromkeys([*METHOD_NOTES, *(each.timing.method for each in readings)]))
    ordered = sorted(readings, key=lambda each: methods.index(each.timing.method))
    rows: list[list[Cell | str]] = [
        [
            Cell(each.timing.method, strong=True),
            f"{names[each.run]} {words.mode_name(each.timing.mode)}".strip(),
            time_cell(each.timing.median_us, trusted=each.timing.trusted, strong=True),
            against_eager(each.speedup),
            time_cell(each.with_copies_us, trusted=each.timing.trusted, strong=True),
            against_eager(each.speedup_with_copies),
            change(each.against_baseline, "with input copies" * each.ratio_has_copies),
            Cell(_middle_half(each.timing), number=each.timing.p75_us - each.timing.p25_us),
            count_cell(each.timing.count),
            _remarks(each),
        ]
        for each in ordered
    ]
    baseline = f"Time ÷ {next(iter(names.values()))}'s"
    head = "Method", "Call", "Median", "vs eager", "With copies", "vs eager", baseline, "Middle half", "Samples", ""
    blocks: list[Block] = [
        Table(head, rows, keys=2),
        *(Text(note, faint=True) for note in [" ".join(_notes(readings))] if note),
    ]
    if len(readings) > 1:
        by_run = {name: [each.timing for each in readings if each.run == run_id] for run_id, name in names.items()}
        blocks.append(Chart(Medians(by_run)))
    taken = {each.timing.method for each in readings}
    about = [(name, note.includes, note.believe) for name, note in METHOD_NOTES.items() if name in taken]
    return [
        *blocks,
        Fold("What each method includes, and when to believe it", [Table(("Method", "Includes", "Believe it"), about)]),
    ]


def against_eager(speedup: float | None) -> Cell:
    if not speedup:
        return Cell()
    factor = f"{max(speedup, 1 / speedup):.2f}×"
    return Cell(factor if factor == "1.00×" else f"{factor} {'faster' if speedup > 1 else 'slower'}", number=speedup)


def change(ratio: Ratio | None, remark: str = "") -> Cell:
    if ratio is None:
        return Cell()
    text = f"{words.times(ratio.value)} ({ratio.low:.2f}–{ratio.high:.2f}) {remark}".strip()
    return Cell(text, tags=[Tag(ratio.outcome, _OUTCOMES.get(ratio.outcome, "plain"))])


def _middle_half(timing: Timing) -> str:
    return f"{microseconds(timing.p25_us).removesuffix(' µs')}–{microseconds(timing.p75_us)}"


def _remarks(reading: Reading) -> Cell:
    ratio = reading.event_to_cupti if reading.timing.method == "event" else None
    text = f"event ÷ cupti = {ratio:.2f}" if ratio else ""
    return Cell(text, tags=[Tag("mostly floor", "caution")] if reading.mostly_floor else [])


def _notes(readings: Sequence[Reading]) -> list[str]:
    modes = {each.timing.mode for each in readings}
    notes = {
        "A graph's median is its replay alone. With copies, the inputs are first copied to where the graph reads "
        "them, as in real use. The verdict goes by that time.": any(each.with_copies_us for each in readings),
        "By `cupti`, a time counts the gaps between separate launches, which tracing stretches.": any(
            each.speedup and each.timing.method == "cupti" for each in readings
        ),
        "Mostly floor: over half of that time is what the method reads for an empty kernel.": any(
            each.mostly_floor for each in readings
        ),
        "In brackets is each ratio's 95% interval. It is ambiguous if that cannot tell the two apart.": any(
            each.against_baseline for each in readings
        ),
        "`capture` and `folded` are timed as the replay alone, and `regions` and `reduce-overhead` as a whole call, "
        "which copies its inputs. A ratio between the two kinds counts the copies on both sides, and is given only "
        "by a method that timed them.": modes & REPLAY_ALONE and modes - REPLAY_ALONE - {EAGER},
        "An untrusted time was really measured, but of work that may be incomplete. It enters no ratio.": not all(
            each.timing.trusted for each in readings
        ),
    }
    return [note for note, applies in notes.items() if applies]
