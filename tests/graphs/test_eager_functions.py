"""What a function that is kept eager is given, writes and returns."""

import dataclasses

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
