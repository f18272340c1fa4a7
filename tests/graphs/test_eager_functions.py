"""What a function that is kept eager is given, writes and returns."""

import contextlib
import dataclasses
import types

import pytest
import torch

from tests.graphs.twins import same_story
from workbench.graphs import EagerWarning, eager


def test_a_write_through_a_returned_view_reaches_the_state(device):
    def story(wrap):
        table = torch.zeros(4, 2, device=device)
        row = eager(lambda x: table[int(x.argmax())])
        step = wrap(lambda x: row(x).add_(x) * 2)
        for _ in range(8):
            yield step(torch.randn(2, device=device)), table

    with pytest.warns(EagerWarning, match="in use elsewhere"):
        same_story(story)


def test_a_write_to_a_result_that_nothing_else_holds_is_graphed(device):
    def story(wrap):
        rescue = eager(lambda x: x if x.isfinite().all() else x.nan_to_num())
        step = wrap(lambda x: rescue(x * 2).relu_())
        for _ in range(8):
            yield step(torch.randn(4, device=device))

    assert same_story(story)[0].replays


def test_an_argument_that_it_first_writes_after_the_capture_is_written_back(device):
    @eager
    def clean(x):
        if x.isnan().any():
            x.nan_to_num_()

    def story(wrap):
        step = wrap(lambda x: (clean(x), x * 2)[1])
        for index in range(10):
            x = torch.full((3,), torch.nan if index == 8 else 1.0, device=device)
            yield step(x), x

    assert same_story(story)[0].replays


def test_it_is_given_the_models_own_settings_and_lists(device):
    @dataclasses.dataclass
    class Settings:
        scale: float = 1.0

    @eager
    def scaled(x, settings, log):
        log.append(x.sum().item())
        return x * settings.scale

    def story(wrap):
        settings, log = Settings(), []
        step = wrap(lambda x: scaled(x * 2, settings, log=log) + 1)
        for index in range(10):
            settings.scale = 1.0 + index
            yield step(torch.randn(2, device=device)), list(log)

    assert same_story(story)[0].replays


def test_it_runs_once_for_each_call_whatever_it_uses_up(device, capsys):
    def story(wrap):
        scales = iter(range(99))

        @eager
        def scaled(x):
            print("called")
            return x * next(scales)

        step = wrap(lambda x: scaled(x + 1).sin())
        for _ in range(8):
            yield step(torch.randn(2, device=device))

    assert same_story(story)[0].replays == 4
    assert capsys.readouterr().out.count("called") == 2 * 8


def test_it_may_keep_its_arguments(device):
    def story(wrap):
        kept = []
        keep = eager(lambda x: kept.append(x))
        step = wrap(lambda x: keep(x * 2) or x + 1)
        for _ in range(8):
            step(torch.randn(2, device=device))
        yield kept

    assert same_story(story)[0].replays == 4


@pytest.mark.parametrize("failure", ["shape", "caught error", "error", "host value"])
@pytest.mark.filterwarnings("ignore::workbench.graphs.EagerWarning")
def test_a_replay_that_cannot_go_on_is_undone_and_made_eagerly(device, failure):
    def story(wrap):
        total, seen = torch.zeros((), device=device), torch.zeros((), device=device)
        log, options = [], types.SimpleNamespace(scale=1.0)

        @eager
        def first(x):
            log.append(len(log))
            seen.add_(total)
            return x.mul_(2) + torch.rand_like(x)

        @eager
        def second(x):
            if x.min() > -50:
                return x
            if failure == "host value":
                options.scale += 1
            elif failure != "shape":
                raise ValueError("too small")
            return x[1:] if failure == "shape" else x

        def step(x):
            total.add_(seen + torch.rand((), device=device) * options.scale)
            y = x.add_(1) * 3
            z = first(y) + y
            try:
                z = second(z)
            except ValueError:
                if failure == "error":
                    raise
            return z.sum() * options.scale + total.mul_(0.5)

        step = wrap(step)
        for index in range(16):
            x = torch.full((3,), -99.0 if index == 7 else 1.0, device=device)
            with contextlib.suppress(ValueError):
                yield step(x)
            yield x, total, seen, list(log)

    assert sum(entry.replays for entry in same_story(story)) >= 3


@pytest.mark.parametrize(("kind", "cause"), [("view", "in use elsewhere"), ("attribute", "sets only at its end")])
def test_what_a_replay_could_not_give_it_or_take_from_it_keeps_the_call_eager(device, kind, cause):
    def story(wrap):
        state = types.SimpleNamespace(table=torch.zeros(2, 2, device=device))
        row, last = eager(lambda x: state.table[int(x.argmax())]), eager(lambda: state.last + 1)

        def step(x):
            if kind == "view":
                return row(x + 1)
            state.last = x * 2
            return last()

        step = wrap(step)
        for _ in range(8):
            yield step(torch.randn(2, device=device)).add_(1), state.table

    with pytest.warns(EagerWarning, match=cause):
        same_story(story)
