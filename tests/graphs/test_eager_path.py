"""A model that asks whether it is being captured, and host reads of constants."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from tests.graphs.stand_in import CpuCapturer
from tests.graphs.twins import against_eager, normal, plan_of, same_story
from workbench.graphs import Policy, eager
from workbench.graphs.cuda.concealment import Concealment
from workbench.graphs.cuda.segments import SegmentCapturer
from workbench.graphs.optrace.eager_functions import active
from workbench.graphs.state.tracer import paused

READS = "it hands a tensor's value to Python"


@pytest.fixture
def capturing(device, monkeypatch):
    """What the model would ask. On the CPU the stand-in answers."""

    def stand_in():
        with paused():
            return active.recorder is not None and active.recorder.trace.captured

    if device == "cpu":
        monkeypatch.setattr(torch.cuda.graphs, "_cuda_isCurrentStreamCapturing", stand_in)
    return torch.cuda.is_current_stream_capturing


@torch.library.custom_op("test_eager_path::raise_flag", mutates_args=())
def raise_flag(flag: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
    """It does not declare its write, as many extensions do not."""
    flag.data.copy_(x.sum() > 0)
    return x.clone()


def families(fast):
    return [op.family for op in plan_of(fast).trace.ops]


def in_order(x):
    return bool((torch.arange(len(x), device=x.device).diff() == 1).all())


def test_a_model_that_would_skip_a_read_of_a_constant_is_captured_on_its_eager_path(device, capturing):
    fast = against_eager(lambda: lambda x: x.sin() if not capturing() and in_order(x) else x.cos(), normal(device, 8))
    assert families(fast)[-2:] == ["aten._local_scalar_dense", "aten.sin"]


def test_a_model_that_reads_nothing_gets_the_kernels_of_a_graph_by_hand(device, capturing):
    fast = against_eager(lambda: lambda x: x + x if capturing() else x * 2, normal(device, 8))
    assert families(fast) == ["aten.add"]


def test_branches_keep_to_that_path(device, capturing):
    def step(x):
        ordered = not capturing() and in_order(x)
        return x.sin().exp() + x.cos().tanh() * ordered

    fast = against_eager(lambda: step, normal(device, 8), calls=70)
    assert "branched" in fast.report().entries[0].times_us


def test_a_model_that_skips_a_read_of_its_input_is_told_of_the_capture(device, capturing):
    def step(x):
        if not capturing():
            assert in_order(x) and x.isfinite().all()
        return x.sin()

    assert families(against_eager(lambda: step, normal(device, 8))) == ["aten.sin"]


def test_a_model_that_skips_a_wait_is_captured_again_and_told(device, capturing):
    def step(x):
        y = x.sin() * in_order(x)
        if not capturing() and device == "cuda":
            torch.cuda.synchronize()
        elif not capturing():
            with paused():
                assert active.recorder is None or not active.recorder.trace.captured
        return y.cos()

    against_eager(lambda: step, normal(device, 8), calls=70)


def test_a_model_with_an_operator_of_its_own_is_told(device, capturing):
    def step(x):
        x = raise_flag(x.new_zeros(()), x)
        return x if capturing() else x.clone() * in_order(x)

    assert "aten.clone" not in families(against_eager(lambda: step, normal(device, 8)))


def test_an_operator_that_fails_on_the_eager_path_alone_is_still_graphed(device, capturing, monkeypatch):
    def run(self, func, args, kwargs):
        if func is torch.ops.aten.roll.default and args[1] == [9]:
            raise RuntimeError("operation not permitted when stream is capturing")
        return usual(self, func, args, kwargs)

    capturer = CpuCapturer if device == "cpu" else SegmentCapturer
    usual = capturer.run
    monkeypatch.setattr(capturer, "run", run)
    fast = against_eager(lambda: lambda x: x.roll(9 if not capturing() and in_order(x) else 1), normal(device, 8))
    assert not plan_of(fast).breaks


def test_only_the_model_on_a_concealing_thread_is_told_no(monkeypatch):
    def ask():
        return torch.cuda.is_current_stream_capturing()

    monkeypatch.setattr(torch.cuda.graphs, "_cuda_isCurrentStreamCapturing", truth := lambda: True)
    with ThreadPoolExecutor(1) as other:
        with Concealment():
            assert (ask(), other.submit(ask).result()) == (False, True)
            assert eval(compile("torch.cuda.is_current_stream_capturing()", torch.cuda.memory.__file__, "eval"))
            other.submit((later := Concealment()).__enter__).result()
        assert (ask(), other.submit(ask).result()) == (True, False)
        other.submit(later.__exit__).result()
    assert torch.cuda.graphs._cuda_isCurrentStreamCapturing is truth


@pytest.mark.parametrize(
    "read",
    [
        lambda positions: positions.max().item(),
        lambda positions: int(positions[1]) + 2 * int(positions[2]),
        lambda positions: 2 if (positions.diff() != 1).cumsum(0)[-1] == 0 else 3,
        lambda positions: float((positions / 3).sum()),
        lambda positions: bool(positions.min()),
    ],
    ids=["item", "two parts", "branch", "float", "false"],
)
def test_a_read_of_a_constant_is_graphed(device, read):
    fast = against_eager(lambda: lambda x: x + read(torch.arange(len(x), device=device)), normal(device, 8))
    assert not plan_of(fast).breaks


def test_a_constant_follows_the_shape_and_the_host_state(device):
    def story(wrap):
        settings = {"start": 0}
        step = wrap(lambda x: x * (torch.arange(len(x), device=device) + settings["start"]).sum().item())
        for length, settings["start"] in [(3, 0)] * 8 + [(4, 0)] * 12 + [(3, 5)] * 8 + [(3, 0)]:
            yield step(torch.randn(length, device=device))

    assert [entry.replays > 0 for entry in same_story(story)] == [True] * 3


@eager
def _set_outside(flag, x):
    flag.copy_(x.sum() > 0)
    return x


@pytest.mark.parametrize(
    "spoil",
    [
        lambda flag, x: flag + x.sum(),
        lambda flag, x: flag.add_(x.sum()),
        lambda flag, x: (flag.view(1).copy_(x[:1]), flag)[1],
        lambda flag, x: (torch.sum(x, 0, out=flag), flag)[1],
        lambda flag, x: (torch.from_dlpack(flag).copy_(x[0]), flag)[1],
        lambda flag, x: (torch.batch_norm_update_stats(x[:, None], flag.view(1), flag.view(1) + 1, 1.0), flag)[1],
        lambda flag, x: (raise_flag(flag, x), flag)[1],
        lambda flag, x: (_set_outside(flag, x), flag)[1],
        lambda flag, x: torch.rand_like(flag),
        lambda flag, x: torch.empty_like(flag).isnan().logical_or(flag),
    ],
    ids=[
        "input",
        "in place",
        "through a view",
        "out",
        "dlpack",
        "statistics",
        "extension",
        "eager function",
        "random",
        "uninitialised",
    ],
)
def test_a_read_of_what_only_began_as_a_constant_stays_eager(device, spoil):
    def step(x):
        return x * (spoil(torch.zeros((), device=device), x).item() >= 0)

    against_eager(lambda: step, lambda _: (torch.ones(8, device=device),), eager_because=READS)


def test_a_read_of_state_stays_eager(device):
    limit = torch.ones((), device=device)
    against_eager(lambda: lambda x: x * limit.item(), normal(device, 8), eager_because=READS)


def test_a_read_of_a_constant_that_only_the_capture_makes_stays_eager(device, capturing):
    def step(x):
        return x.sort().values * (torch.full((), 1 + capturing(), device=device).item() > 0)

    against_eager(lambda: step, normal(device, 8), Policy(unsafe=["aten.sort"]), eager_because=READS)


def test_regions_that_repeat_may_each_read_a_constant(device):
    def step(x):
        for _ in range(3):
            x = (x * torch.arange(3, device=device).sum().item()).sin().sort().values
        return x

    against_eager(lambda: step, normal(device, 8), Policy(unsafe=["aten.sort"]))


def test_a_read_that_is_marked_unsafe_still_keeps_the_call_eager(device):
    policy = Policy(unsafe=["aten._local_scalar_dense"])
    against_eager(
        lambda: lambda x: x * x.max().item(),
        lambda index: (torch.full((8,), 1.0 + (index > 12), device=device),),
        policy,
        eager_because=READS,
    )
