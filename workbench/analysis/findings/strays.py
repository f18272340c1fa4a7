"""Findings about launches that ran during a capture, and the fix in each library's own terms."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from workbench.analysis.accounting import Accounting, Role
from workbench.analysis.catalogue import finding
from workbench.analysis.names import demangle, shorten
from workbench.analysis.words import count, microseconds, place
from workbench.records.events import Stray
from workbench.records.recording import Recording
from workbench.records.summary import Finding
from workbench.records.tables import CallKind

_STREAM = "torch.cuda.current_stream().cuda_stream"
_FIXES = {
    "cute": "Give the @cute.jit function a `stream: CUstream` argument, pass it to `.launch(..., stream=stream)`, and "
    f"call it with `CUstream({_STREAM})`, fetched at each call.",
    "triton": "Triton launches on torch's current stream. Take this launch out of the torch.cuda.stream(...) block or "
    "thread that changes it, or pass a compiled kernel the stream fetched at each call.",
    "cupy": f"CuPy has a current stream of its own. Wrap the call in `with cupy.cuda.ExternalStream({_STREAM}):`.",
    "driver": f"Pass {_STREAM}, fetched at each call, as the stream of this call, not 0 or one kept from before.",
    "torch": "The default stream cannot be captured. Take this operator out of the torch.cuda.stream(...) block, and "
    "do not keep a stream from before the capture.",
    "extension": "In the extension's C++, launch on torch's current stream, fetched at each call: "
    "`kernel<<<grid, block, 0, at::cuda::getCurrentCUDAStream()>>>(…)`. Pass it to each Async call and library too.",
    "tvm-ffi": "Launch on the caller's stream, fetched at each call: `auto stream = static_cast<cudaStream_t>("
    "TVMFFIEnvGetStream(x.device().device_type, x.device().device_id));`, then "
    "`kernel<<<grid, block, 0, stream>>>(…)`.",
}
_WITHOUT_TORCH = {  # where something else began the capture
    "native": "Give the call the capturing stream: `kernel<<<grid, block, 0, stream>>>(…)`, the stream argument of an "
    "Async call, or cublasSetStream and its like.",
    "cupy": "Make this call inside `with stream:`, for the stream that is capturing.",
    "torch": "Run this on the capturing stream: `with torch.cuda.stream(torch.cuda.ExternalStream(handle)):`.",
}
_OTHER_STREAM = "Pass the capturing stream to this call, not 0 or another stream."
_FORK = (
    "Fork the side stream from the capturing one, and join it again: side.wait_stream(torch.cuda.current_stream()) "
    "before this work, and torch.cuda.current_stream().wait_stream(side) after it."
)
_NATIVE_FORK = (
    "Launch on the capturing stream, or fork this one from it: cudaEventRecord(fork, stream) and "
    "cudaStreamWaitEvent(side, fork) before this work, and the same the other way round after it."
)
_THREAD = (
    "Each thread has a current stream of its own. Hand the thread the capturing stream, and launch under "
    "`with torch.cuda.stream(stream):`."
)
_NO_LINE = "The binary has no debug information for this call. Build it with -g to get the line."


def stray_findings(recording: Recording, accounting: Accounting) -> Iterator[Finding]:
    """One finding for each line (or, with no lines, each name) however many processes, graphs and launches it has."""
    calls, details = recording.calls, {stray.correlation: stray for stray in recording.all(Stray)}
    ran: dict[int, list[int]] = defaultdict(list)  # operations by call
    for op in np.flatnonzero(np.isin(accounting.op_role, (Role.DROPPED, Role.UNRELATED))).tolist():
        ran[int(accounting.op_call[op])].append(op)
    for role in (Role.DROPPED, Role.UNRELATED):
        groups: dict[tuple[int, str], list[int]] = defaultdict(list)
        for index in np.flatnonzero(accounting.call_role == role).tolist():
            stray = details.get(int(calls["correlation"][index]))
            site = (stray and stray.site) or int(calls["site"][index])
            groups[site, "" if site else _symbol(recording, index, ran)].append(index)
        for (site, _), indices in groups.items():
            stray = details.get(int(calls["correlation"][indices[0]]))
            yield _finding(recording, accounting, role, site, indices, ran, stray)


def _finding(
    recording: Recording,
    accounting: Accounting,
    role: Role,
    site: int,
    indices: list[int],
    ran: dict[int, list[int]],
    stray: Stray | None,
) -> Finding:
    calls, symbol = recording.calls[indices], _symbol(recording, indices[0], ran)
    ops = recording.ops[[op for index in indices for op in ran.get(index, ())]]
    graphs = sorted({accounting.captures[index].graph for index in accounting.call_capture[indices]})
    if len(ops):
        took = microseconds(float((ops["end_ns"] - ops["start_ns"]).sum()) / 1000)
        evidence = [f"Launched during capture, and ran at once on stream {ops['stream'][0]} for {took}."]
    else:
        evidence = [f"{recording.names[calls['name'][0]]} succeeded during capture, and added no node to the graph."]
    if (launches := max(len(indices), len(ops))) > 1:
        evidence.append(f"{count(launches, 'launch', 'launches')}, in {count(len(graphs), 'graph')}.")
    if stray and stray.library_line:
        evidence.append(f"Launched by {stray.library_line}.")
    if calls["site"][0] not in (0, site):
        evidence.append(f"Called from {place(recording, int(calls['site'][0]))}.")
    if stray and stray.library in ("native", "extension", "tvm-ffi") and not recording.is_native(site):
        evidence.append(_NO_LINE)
    if demangle(symbol) not in (symbol, shorten(symbol)):
        evidence.append(f"Full name: {demangle(symbol)[:300]}")
    what = "Kernel " * bool(calls["kind"][0] in (CallKind.LAUNCH, CallKind.GRAPH_LAUNCH)) + shorten(symbol)
    if role == Role.UNRELATED:
        code, fix, message = "unrelated-launch", None, f"{what} ran during capture, apart from the graph's work."
    else:
        code, fix = "dropped-launch", _fix(stray, symbol)
        message = f"{what} ran once during capture{_how(stray)}, and is missing from every replay."
    is_suspect = role == Role.UNRELATED and stray is not None and stray.is_doubtful
    if is_suspect and stray:
        message, fix = (
            f"{what} ran once during capture{_how(stray)}. No replay repeats it, which may be meant.",
            _fix(stray, symbol),
        )
    at_ns = int((ops if len(ops) else calls)["start_ns"][0])
    return finding(
        recording,
        code,
        message,
        fix=fix,
        evidence=evidence,
        processes=calls["process"],
        site=site,
        graph=graphs[0],
        at_ns=at_ns,
        severity="warning" if is_suspect else None,
    )


def _symbol(recording: Recording, call: int, ran: dict[int, list[int]]) -> str:
    """The name of what ran or, with no GPU record, of the kernel or the function in the call."""
    row = recording.calls[call]
    return str(recording.names[recording.ops["name"][ran[call][0]] if call in ran else row["kernel"] or row["name"]])


def _how(stray: Stray | None) -> str:
    if stray is None:
        return ""
    stream = "the default stream" if stray.default_stream else "a stream that was not capturing"
    return f", {'from another thread ' * stray.other_thread}on {stream}"


def _fix(stray: Stray | None, symbol: str) -> str | None:
    if stray is None:
        return _FIXES.get("cute" if symbol.startswith("kernel_cutlass") else symbol.partition("_")[0])
    if stray.library == "native" and not stray.default_stream:
        return _NATIVE_FORK
    if not stray.by_torch:
        return _WITHOUT_TORCH.get(stray.library, _OTHER_STREAM)
    if stray.library in ("torch", "triton") and stray.other_thread:
        return _THREAD
    if stray.library in ("torch", "triton") and not stray.default_stream:
        return _FORK
    return _FIXES.get(stray.library)
