"""Every finding's name, cause and fix, for the CLI, the app and the docs."""

from collections.abc import Iterable
from dataclasses import dataclass

from workbench.analysis.words import process_names
from workbench.records.recording import Recording
from workbench.records.summary import Finding, Severity

_CONTEXT_LINES = 2
_MOST_EVIDENCE = 8


@dataclass(frozen=True)
class Entry:
    severity: Severity
    title: str
    cause: str
    fix: str


# In the order of reporting: causes before their symptoms.
CATALOGUE = {
    "host-sync": Entry(
        "error",
        "The host waits for the GPU",
        "Nothing runs during capture, so a read-back or a synchronisation has nothing to wait for, and CUDA ends the "
        "capture with an error.",
        "Keep the value on the GPU: use the tensor in place of .item(), float() or .cpu(), torch.where in place of an "
        "if, and a mask of fixed size in place of nonzero. Else move this line out of the captured step.",
    ),
    "graph-destroyed": Entry(
        "error",
        "An old graph was destroyed during the capture",
        "CUDA forbids destroying a graph while a stream is capturing. Python's garbage collector can do so at any "
        "line, if a reference cycle was all that held the old graph.",
        "Release old graphs ahead of the capture: drop them, and call gc.collect() before it begins.",
    ),
    "capture-failed": Entry(
        "error",
        "The capture raised",
        "The step does something that CUDA or PyTorch forbids during capture.",
        "Move that work ahead of the capture. Optimisers need capturable=True, and each stream that the step forks "
        "must be joined before it returns.",
    ),
    "dropped-launch": Entry(
        "error",
        "A launch dropped out of the graph",
        "A capture records only the capturing stream and streams forked from it. Work sent to another stream runs at "
        "once, with no warning, and no replay repeats it.",
        "Launch on the capturing stream: fetch torch.cuda.current_stream() at each call, and pass it to the launch.",
    ),
    "empty-graph": Entry(
        "error",
        "The graph is empty",
        "No GPU work reached the capturing stream, so replay does nothing.",
        "Check that the tensors are on the GPU being captured, that the work is launched on the current stream, and "
        "that the step does not return a result kept from warm-up.",
    ),
    "frozen-value": Entry(
        "error",
        "A host value is frozen in the graph",
        "Python does not run during replay. Scalars, seeds, launch grids and branches keep what they were at capture.",
        "Keep the value in a GPU tensor, and update it in place: inside the step, or with copy_() before each replay.",
    ),
    "rebound-state": Entry(
        "error",
        "State is replaced, not updated",
        "A graph reads fixed addresses. An assignment points the Python name at a new tensor, and every replay still "
        "reads the old one.",
        "Write into the existing tensor with copy_() or another in-place operator, in place of the assignment.",
    ),
    "rebound-input": Entry(
        "error",
        "An input is replaced, not filled",
        "A graph reads fixed addresses. The name now stands for another tensor, which no replay looks at.",
        "Copy the new values into the tensor that was captured, with copy_(), and keep using that one.",
    ),
    "dead-pointer": Entry(
        "error",
        "The graph points into freed memory",
        "A graph holds addresses, not references. Once a tensor that it uses is freed, replay reads and writes "
        "whatever is given that memory next.",
        "Keep a reference to the tensor for as long as the graph is replayed, or capture again after replacing it.",
    ),
    "unordered-replay": Entry(
        "error",
        "A replay races with another stream",
        "A replay runs on the stream that launches it, and waits for no other. Its result depends on timing.",
        "Before the later of the two, call later_stream.wait_stream(earlier_stream), or do both on one stream.",
    ),
    "overwritten-tensor": Entry(
        "error",
        "A lasting tensor lies in a graph's scratch memory",
        "Tensors that are allocated during a capture come from the graph's pool, and may get the memory of a temporary "
        "that was freed. Each replay writes that temporary again.",
        "Allocate it before the capture, such as in a warm-up call.",
    ),
    "lost-output": Entry(
        "error",
        "Nothing holds the graph's output",
        "A replay writes the memory that its output had at capture, and binds no Python name.",
        "Keep each graph's own output, such as beside the graph in a list or dict, and read that after its replay.",
    ),
    "stale-output": Entry(
        "error",
        "Replay leaves output unwritten",
        "The work that writes this output is not in the graph. The old values stay, so a check on fixed inputs passes.",
        "Put the launch that writes this output on the capturing stream, and make sure that it runs during capture.",
    ),
    "input-ignored": Entry(
        "error",
        "The output does not follow the inputs",
        "The work that connects input to output was dropped, skipped or cached, or it reads a copy of the input.",
        "Do all the work on each call, from the very tensors that are passed in.",
    ),
    "wrong-output": Entry(
        "error",
        "The output is wrong",
        "On the same inputs and state, the result differs by more than rounding and eager's own noise explain.",
        "Look for work that eager does and the capture skips, such as a cache filled during warm-up, and for streams "
        "that race. If the difference is acceptable, state rtol and atol in a Workload.",
    ),
    "output-drift": Entry(
        "error",
        "The output changed during timing",
        "The step gave the same output twice before timing and another after it, so the timed calls did not all do "
        "the work that was checked.",
        "Look for a race, a write out of bounds, or behaviour that depends on the number of calls.",
    ),
    "kept-output": Entry(
        "warning",
        "Outputs are kept across replays",
        "Every replay writes the same tensor, so all that were kept show the last replay's values.",
        "Keep a clone() of the output.",
    ),
    "stale-input": Entry(
        "warning",
        "An input is not refreshed",
        "A replay reads the tensors that were captured, and not the arguments of the call round it.",
        "Copy each argument into its static input with copy_() before every replay.",
    ),
    "stale-padding": Entry(
        "warning",
        "Padding keeps an earlier batch's indices",
        "A replay runs every row of its bucket. Padded rows still write to the slots of earlier requests.",
        "Before each replay, fill the rest of the index with a spare slot that nothing reads.",
    ),
    "stale-strides": Entry(
        "warning",
        "A kernel has another tensor's strides",
        "The static input is laid out otherwise than the tensor whose strides the kernel is given.",
        "Take the strides from the static tensor, or make that with torch.empty_strided or empty_like.",
    ),
    "varying-value": Entry(
        "warning",
        "A host value changes between steps",
        "The graph keeps the first value. Replay stayed within eager's own noise here, and may not over more steps.",
        "Keep the value in a GPU tensor, and update it in place.",
    ),
    "unjoined-stream": Entry(
        "warning",
        "Events miss work on a side stream",
        "The step returns while another stream is still working. Events on the caller's stream do not wait for it, "
        "so their times are too low. CUPTI and the wall clocks include it.",
        "Call torch.cuda.current_stream().wait_stream(side) before the step returns.",
    ),
    "throttled": Entry(
        "warning",
        "The GPU was throttled",
        "The driver lowered the clocks during timing, so the times are too high and will not repeat.",
        "Let the GPU cool and run again, or lock its clocks at a rate that it can hold.",
    ),
    "shared-gpu": Entry(
        "warning",
        "Another process was on the GPU",
        "Processes take turns on a GPU, so its work may be inside these times.",
        "Run again on an idle GPU. nvidia-smi lists the processes.",
    ),
    "repeated-capture": Entry(
        "warning",
        "The program keeps capturing new graphs",
        "A graph serves one shape. Each new one costs a capture in the middle of the work, and holds memory for as "
        "long as it lives.",
        "Pad inputs to a few fixed sizes and capture those once, ahead of the work. With torch.compile, "
        "torch._inductor.config.triton.cudagraph_skip_dynamic_graphs = True leaves changing shapes out of graphs.",
    ),
    "graphs-skipped": Entry(
        "warning",
        "torch.compile left work without graphs",
        "In reduce-overhead mode Inductor launches what it cannot capture one kernel at a time, and only logs that.",
        "Remove the cause that the message names, or move that line out of the compiled function.",
    ),
    "stayed-eager": Entry(
        "warning",
        "The transform left the step eager",
        "Graphed replays only what it has seen to repeat. Where it has not, it calls the step itself: the results are "
        "right, and nothing is gained.",
        "Remove the cause that the message names, or move that part into a function decorated with "
        "workbench.graphs.eager, so that the rest can be graphed.",
    ),
    "replay-prologue": Entry(
        "note",
        "Kernels run before each graph launch",
        "For a graph that draws random numbers, PyTorch's replay() first launches fill kernels that set the seed and "
        "the offset. For a small graph they can cost more than the graph saves.",
        "Replay with workbench.graphs.FoldedGraph or Graphed (--graph folded or regions), which launch the graph "
        "alone. Or draw the random numbers outside the graph and pass them in, or capture more work in each graph.",
    ),
    "slower-than-eager": Entry(
        "note",
        "The graph is slower than eager",
        "A graph saves only launch overhead. With few launches, the input copies and any prologue cost more.",
        "Capture more work in each graph, have the producer write straight into the static inputs, or stay "
        "eager: Graphed does so by itself.",
    ),
    "unrelated-launch": Entry(
        "note",
        "Other work ran during the capture",
        "It is not in the graph, and none of its arguments points into memory that the graph uses.",
        "Nothing, if it is meant to run only once. Else launch it on the capturing stream.",
    ),
}


def finding(
    recording: Recording,
    code: str,
    message: str,
    *,
    site: int = 0,
    fix: str | None = None,
    evidence: list[str] | None = None,
    graph: int = 0,
    at_ns: int | None = None,
    severity: Severity | None = None,
    processes: Iterable[int] = (),
) -> Finding:
    """A finding with the catalogue's severity and fix, and the source lines round its site."""
    entry, where = CATALOGUE[code], recording.sites.get(site)
    evidence, known = evidence or [], recording.processes
    numbers = sorted({int(number) for number in processes if number < len(known)})
    if numbers and len(known) > 1:
        message = f"{message.removesuffix('.')} ({process_names([known[number] for number in numbers])})."
    if len(evidence) > _MOST_EVIDENCE:
        evidence = [*evidence[: _MOST_EVIDENCE - 1], f"And {len(evidence) - _MOST_EVIDENCE + 1:,} more."]
    return Finding(
        code=code,
        severity=severity or entry.severity,
        message=message,
        fix=fix or entry.fix,
        file=where.file if where else None,
        line=where.line if where else None,
        excerpt=_excerpt(recording.sources.get(where.file, ""), where.line) if where else [],
        evidence=evidence,
        graph=graph or None,
        at_ns=at_ns,
        process=numbers[0] if numbers else None,
        processes=numbers,
    )


def _excerpt(source: str, line: int) -> list[tuple[int, str]]:
    first = max(1, line - _CONTEXT_LINES)
    lines = list(enumerate(source.split("\n")[first - 1 : line + _CONTEXT_LINES], first))
    while lines and not lines[-1][1].strip():
        lines.pop()
    return lines
