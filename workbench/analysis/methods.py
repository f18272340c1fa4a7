"""What each timing method includes, and when to believe it."""

from dataclasses import dataclass


@dataclass(frozen=True)
class MethodNote:
    includes: str
    believe: str


METHOD_NOTES = {
    "cupti": MethodNote(
        "The GPU's own timestamps, from the start of a call's first operation to the end of its last.",
        "For kernels and graph bodies. Gaps between separate launches are stretched, since tracing slows the host.",
    ),
    "event": MethodNote(
        "Two CUDA events round the call on an idle GPU, so the host's time to launch is inside.",
        "For calls far longer than a launch. It reads several µs for a kernel that does nothing.",
    ),
    "event-gated": MethodNote(
        "Two CUDA events round the call, all queued behind a blocking kernel, so launch time is hidden.",
        "For GPU time where CUPTI cannot run. The events themselves add about 3 µs.",
    ),
    "wall": MethodNote(
        "The host's clock from the call until the GPU is idle again: launch, work and one synchronisation.",
        "For the latency of one request.",
    ),
    "wall-batch": MethodNote(
        "The host's clock over calls made back to back, with one synchronisation at the end, per call.",
        "For throughput in a loop: it shows the slower of the host and the GPU.",
    ),
    "do_bench": MethodNote(
        "Triton's do_bench as it is: events round each call, after a 256 MB write that empties L2.",
        "To match published Triton figures. Its cache is always cold, and the write-back adds to the time.",
    ),
    "do_bench_cudagraph": MethodNote(
        "Triton's do_bench_cudagraph as it is: many eager calls captured into one graph, per call.",
        "For GPU time with a warm cache, and only if the step captures soundly.",
    ),
}
