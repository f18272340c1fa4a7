"""What only a real capture shows: foreign kernels, streams, memory, optimisers, torch.compile and NCCL."""

import gc
import random
import runpy
import sys
import threading

import pytest
import torch
from torch import nn

from tests.gpu.running import ROOT
from tests.graphs.distributed import PAIRED
from tests.graphs.test_collectives import launch
from tests.graphs.test_early_launch import launches_early
from tests.graphs.test_regions import breaks
from tests.graphs.test_safety import training
from tests.graphs.twins import against_eager, normal, plan_of, settled
from workbench.graphs import Graphed, Policy, eager

pytestmark = pytest.mark.gpu


def triton_kernel():
    import triton
    import triton.language as tl

    globals()["tl"] = tl  # Triton looks names up among the globals

    @triton.jit(do_not_specialize=["amount"])
    def add(x, out, amount, N: tl.constexpr):
        at = tl.arange(0, N)
        tl.store(out + at, tl.load(x + at) + amount)

    return add


def test_a_triton_kernel_is_captured_and_its_writes_reach_the_caller():
    add = triton_kernel()
    fast = against_eager(lambda: lambda x, out: add[(1,)](x, out, 2, 64) and None, normal("cuda", 64, 64))
    assert [op.name for op in plan_of(fast).trace.ops] == ["triton.add"]


def test_a_triton_scalar_that_changes_is_named():
    add = triton_kernel()

    def step(x):
        add[(1,)](x, x, random.randrange(2, 1000), 64)

    against_eager(lambda: step, normal("cuda", 64), eager_because="`amount` of triton.add")


@pytest.mark.parametrize("how", ["default stream", "current stream", "eager function"])
def test_a_cupy_kernel(how):
    cupy = pytest.importorskip("cupy")

    def build():
        work = torch.zeros(2, 64, device="cuda")
        source, target = map(cupy.from_dlpack, work)

        def foreign():
            stream = 0 if how == "default stream" else torch.cuda.current_stream().cuda_stream
            with cupy.cuda.ExternalStream(stream):
                cupy.add(source, target, out=target)

        def step(x):
            work[0].copy_(x)
            (eager(foreign) if how == "eager function" else foreign)()
            return work[1] * 2

        return step

    cause = "goes to the default one" if how == "default stream" else None
    against_eager(build, normal("cuda", 64), eager_because=cause)


@pytest.mark.parametrize("last", [False, True])
def test_a_foreign_kernel_is_not_launched_early_though_it_has_only_added_zeros(last):
    cupy = pytest.importorskip("cupy")
    work = torch.zeros(2, 64, device="cuda")
    amount, total = map(cupy.from_dlpack, work)

    def step(x):
        y = x * 2
        with cupy.cuda.ExternalStream(torch.cuda.current_stream().cuda_stream):
            cupy.add(amount, total, out=total)
        return y if last else y + 1

    assert not launches_early(settled(Graphed(step), torch.ones(64, device="cuda")))


def test_a_cute_kernel_on_the_current_stream_is_captured():
    build = runpy.run_path(str(ROOT / "experiments/faults/cute_reduce.py"))["build"]
    against_eager(lambda: build(fixed=True)[0], normal("cuda", (64, 256)))


@pytest.mark.parametrize(
    ("fork", "join", "cause"), [(True, True, None), (False, True, "would be dropped"), (True, False, "could not end")]
)
def test_a_side_stream(fork, join, cause):
    side = torch.cuda.Stream()

    def step(x):
        main = torch.cuda.current_stream()
        if fork:
            side.wait_stream(main)
        with torch.cuda.stream(side):
            torch.ones(4, device="cuda")
        if join:
            main.wait_stream(side)
        return x + torch.rand_like(x)

    against_eager(lambda: step, normal("cuda", 64), eager_because=cause)


def test_a_synchronisation_keeps_the_call_eager():
    against_eager(lambda: lambda x: (x + 1, torch.cuda.synchronize())[0], normal("cuda", 8), eager_because="or a wait")


def test_work_on_the_host_runs_between_regions():
    fast = against_eager(lambda: lambda x: (x.sin().cpu() + torch.rand(8)).cuda().cos(), normal("cuda", 8))
    assert breaks(fast) == ["aten._to_copy", "aten.rand", "aten.add", "aten._to_copy"]


def test_a_host_tensor_as_an_argument_is_read_at_every_call():
    def inputs(_):
        return torch.randn(8, device="cuda"), torch.rand(())

    against_eager(lambda: lambda x, scale: (x * scale).sin(), inputs)


def test_a_generator_of_the_users_own():
    def build():
        own = torch.Generator("cuda").manual_seed(3)
        return lambda x: x.sin() + torch.rand(8, device="cuda", generator=own)

    assert breaks(against_eager(build, normal("cuda", 8))) == ["aten.rand"]


@pytest.mark.parametrize("fold", [True, False])
def test_random_regions_with_and_without_folding(fold):
    def step(x):
        return nn.functional.dropout(nn.functional.dropout(x, 0.5).sort().values, 0.5)

    against_eager(lambda: step, normal("cuda", 256), Policy(unsafe=["aten.sort"], fold=fold))


@pytest.mark.parametrize("options", [{"foreach": True}, {"fused": True}])
def test_a_training_step_with_capturable_adam(options):
    inputs = normal("cuda", (32, 8), (32, 1))
    against_eager(lambda: training("cuda", capturable=True, **options), inputs, tolerance=1e-5)


def test_atomics_do_not_fail_verification():
    index = torch.randint(4, (1 << 16,), device="cuda")
    step = lambda x: torch.zeros(4, device="cuda").index_add_(0, index, x)  # noqa: E731
    against_eager(lambda: step, normal("cuda", 1 << 16), tolerance=1e-2)


def test_calls_may_come_on_any_stream():
    x, side = torch.ones(1 << 20, device="cuda"), torch.cuda.Stream()
    fast = settled(Graphed(lambda x: x.cumsum(0)[-1]), x)
    twice = x * 2
    torch.cuda.synchronize()
    first = fast(x)
    with torch.cuda.stream(side):
        second = fast(twice)
    torch.cuda.synchronize()
    assert (first, second) == (1 << 20, 1 << 21)


def test_gpu_memory_is_measured_and_goes_with_the_transform():
    x, used = torch.ones(2048, 2048, device="cuda"), []
    for _ in range(3):
        fast = settled(Graphed(lambda x: (x @ x).repeat(4, 1).sum()), x)
        entry = fast.report().entries[0]
        assert entry.pool_bytes >= entry.plan.peak_bytes >= 5 * x.nbytes
        del fast
        gc.collect()
        torch.cuda.empty_cache()
        used.append(torch.cuda.memory_reserved())
    assert used[1] == used[2]


@pytest.mark.parametrize("order", ["rising", "falling", "shuffled"])
@torch.no_grad()
def test_64_shapes_take_at_most_half_as_much_again_as_the_largest(order):
    model = nn.Sequential(nn.Linear(256, 8192), nn.GELU(), nn.Linear(8192, 256)).cuda()
    lengths = list(range(64, 64 * 65, 64))[:: -1 if order == "falling" else 1]
    if order == "shuffled":
        random.Random(0).shuffle(lengths)

    def working_bytes(lengths):
        fast = Graphed(model, Policy(warm_ups=2))
        for length in lengths * 2:
            settled(fast, torch.randn(length, 256, device="cuda"))
        captured = [entry.captured for entry in fast.cache.entries.values()]
        (pool,) = {each.shared for each in captured}
        assert len(captured) == len(lengths)
        return pool.nbytes()

    assert working_bytes(lengths) <= 1.5 * working_bytes([max(lengths)])


@torch.no_grad()
def test_branches_at_most_double_the_pool_and_never_race(fastest):
    fastest("branched")
    layers = [nn.Sequential(nn.Linear(1024, 4096), nn.GELU(), nn.Linear(4096, 1024)).cuda() for _ in range(6)]
    stem = nn.Sequential(nn.Linear(1024, 24576), nn.GELU(), nn.Linear(24576, 1024)).cuda()

    def step(x):
        x = stem(x)
        return sum(layer(x).softmax(0) for layer in layers)

    fast = settled(Graphed(step), x := torch.randn(2048, 1024, device="cuda"))
    straight_bytes = fast.report().entries[0].pool_bytes
    for _ in range(300):
        assert torch.equal(fast(x.normal_()), step(x))
    (entry,) = fast.report().entries
    assert entry.branched and entry.pool_bytes <= 2 * straight_bytes, fast.explain()


def test_measuring_a_pool_leaves_its_number_alone():
    for _ in range(256):  # lower numbers are shared, and hide a lost reference
        torch.cuda.graph_pool_handle()
    fast = settled(Graphed(torch.neg), torch.ones(4, device="cuda"))
    (capturer,) = next(iter(fast.cache.entries.values())).captured.program.capturers
    held = [capturer.pool.handle[1]] * 4
    references, capturer.pool._nbytes = sys.getrefcount(held[0]), None
    assert capturer.pool.nbytes() > 0
    after = sys.getrefcount(held[0])
    assert after == references


def test_over_torch_compile():
    def build():
        model = nn.Sequential(nn.Linear(16, 16), nn.GELU(), nn.LayerNorm(16), nn.Dropout(0.5))
        return torch.compile(model.cuda().requires_grad_(False))

    with torch._inductor.config.patch(compile_threads=1):
        fast = against_eager(build, normal("cuda", (4, 16)))
    assert not any("gelu" in op.name for op in plan_of(fast).trace.ops)


@pytest.mark.parametrize("writes", [False, True])
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_compiled_code_is_launched_early_only_if_it_writes_no_state(writes, mode):
    total = torch.zeros(16, device="cuda")

    def step(x):
        return (total.add_(x) if writes else total + x).sin()

    with torch._inductor.config.patch(compile_threads=1), mode():
        fast = settled(Graphed(torch.compile(step)), torch.zeros(16, device="cuda"))
    assert launches_early(fast) != writes


def test_a_compiled_table_that_is_outgrown_is_never_indexed():
    table = nn.Embedding(8, 4).cuda().requires_grad_(False)
    with torch._inductor.config.patch(compile_threads=1):
        fast = Graphed(torch.compile(lambda time: table(time.long()), dynamic=False))
        assert not launches_early(settled(fast, torch.full((1,), 3.0, device="cuda")))
        table.weight = nn.Parameter(torch.randn(32, 4, device="cuda"), requires_grad=False)
        assert torch.equal(fast(torch.full((1,), 20.0, device="cuda"))[0], table.weight[20])


def test_another_thread_may_use_the_default_stream_during_a_capture():
    count, stop, errors = torch.zeros((), device="cuda"), threading.Event(), []

    def busy():
        try:
            while not stop.wait(1e-4):
                count.add_(1)
        except RuntimeError as error:
            errors.append(error)

    (thread := threading.Thread(target=busy)).start()
    try:
        against_eager(lambda: nn.Sequential(*[nn.Tanh()] * 50), normal("cuda", 8))
    finally:
        stop.set()
        thread.join()
    assert not errors


@pytest.mark.parametrize(
    ("name", "params", "graphs"),
    [("resnet50", {}, 1), ("gpt2", {}, 1), ("trimmed_blocks", {}, 7), ("trimmed_blocks", {"tied": True}, 3)],
)
def test_the_shipped_models(name, params, graphs):
    pytest.importorskip({"resnet50": "torchvision", "gpt2": "transformers"}.get(name, "torch"))
    build = runpy.run_path(str(ROOT / f"experiments/models/{name}.py"))["build"]
    (x,) = build(**params)[1]

    def inputs(_):
        return (x.flatten()[torch.randperm(x.numel(), device="cuda")].view(x.shape),)

    fast = against_eager(lambda: build(**params)[0], inputs)
    assert fast.report().entries[0].graphs == graphs
    assert launches_early(fast) == (name == "resnet50")


def test_one_nccl_rank(tmp_path):
    (seen,) = launch("cuda", 1, tmp_path)
    assert all(case["equal"] for case in seen.values())
    assert [seen[name]["phase"] for name in ("between", "waited", "by hand", "captured")] == ["graphed"] * 4
    assert (len(seen["by hand"]["breaks"]), seen["captured"]["breaks"]) == (4, [])
    assert all(len(seen[name]["replays"]) == 2 and min(seen[name]["replays"]) > 60 for name in PAIRED)
    assert "backward hook" in seen["ddp"]["reason"]
    assert "as FSDP does" in seen["fsdp"]["reason"]
