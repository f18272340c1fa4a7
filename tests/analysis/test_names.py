"""Short kernel names."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from workbench.analysis.names import shorten


@pytest.mark.parametrize(
    "returned",
    [
        "void",
        "std::enable_if<(((8)>(0)))&&ns::traits<c10::BFloat16>::exists, void>::type",
        "std::enable_if<((8)<(16)), void>::type",
        "std::enable_if<8 < 16, void>::type",
        "std::enable_if<(sizeof (float))==(4), void>::type",
        "std::enable_if_t<(2)>=(1), void>",
        "decltype ((f)({parm#1}->x))",
    ],
)
@pytest.mark.parametrize("rest", ["<float, (ns::Mode)1>(float*, void (*)(int))", "<float>", "<float, std::arr"])
def test_the_return_type_is_never_the_name(returned, rest):
    assert shorten(f"{returned} ns::my_kernel{rest}") == "my_kernel"


def test_a_kernel_named_kernel_keeps_its_namespace():
    assert (
        shorten("std::enable_if<!(false), void>::type internal::gemvx::kernel<int, 7>(Params<int>)") == "gemvx::kernel"
    )


@given(st.text("<>():a_ *-", min_size=1))
def test_any_name_gives_a_short_one(name):
    assert len(shorten(name)) <= 48
