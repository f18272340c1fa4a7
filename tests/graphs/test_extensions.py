"""Operators in C++ under autocast. What their kernels do to it before a dispatch mode is reached cannot be seen."""

import os
import shutil
import sysconfig

import pytest
import torch

from tests.graphs.test_autocast import STEPS, assert_replayed, autocast, rows
from tests.graphs.twins import same_story
from workbench.graphs import EagerWarning

SOURCE = """
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/mm.h>
#include <torch/library.h>

using at::Tensor;
using Without = c10::impl::ExcludeDispatchKeyGuard;

static Tensor call(const char* name, const Tensor& x) {
  return c10::Dispatcher::singleton().findSchemaOrThrow(name, "").typed<Tensor(const Tensor&)>().call(x);
}
static Tensor gram(const Tensor& x) { return at::mm(x, x.t()); }
static Tensor forwarded(const Tensor& x) { return call("test_extensions::plain", x); }
static Tensor exactly(const char* name, const Tensor& x) {
  Without autocast(c10::autocast_dispatch_keyset);
  return call(name, x);
}
static Tensor composite(const Tensor& x) { return exactly("test_extensions::plain", x); }
static Tensor rule(const Tensor& x) { return exactly("test_extensions::with_a_rule", x); }
static Tensor autograd(const Tensor& x) {
  Without below(c10::autograd_dispatch_keyset);
  return exactly("test_extensions::with_autograd", x);
}

TORCH_LIBRARY(test_extensions, m) {
  m.def("plain(Tensor x) -> Tensor");
  m.def("with_autograd(Tensor x) -> Tensor");
  m.def("composite", composite);
  m.def("with_a_rule", forwarded);
  m.impl("plain", c10::DispatchKey::CompositeExplicitAutograd, gram);
  m.impl("with_autograd", c10::DispatchKey::CompositeExplicitAutograd, gram);
  m.impl("with_autograd", c10::DispatchKey::Autograd, autograd);
  m.impl("with_a_rule", c10::DispatchKey::AutocastCPU, rule);
  m.impl("with_a_rule", c10::DispatchKey::AutocastCUDA, rule);
}
"""
SWITCHING_ON = """
#include <ATen/autocast_mode.h>
#include <torch/library.h>

static at::Tensor mixed(const at::Tensor& x) {
  auto plain = c10::Dispatcher::singleton().findSchemaOrThrow("test_extensions::plain", "");
  at::autocast::set_autocast_enabled(x.device().type(), true);
  auto result = plain.typed<at::Tensor(const at::Tensor&)>().call(x);
  at::autocast::set_autocast_enabled(x.device().type(), false);
  return result;
}

TORCH_LIBRARY_FRAGMENT(test_extensions, m) { m.def("mixed", mixed); }
"""


@pytest.fixture(scope="session")
def extension(tmp_path_factory):
    from torch.utils.cpp_extension import load_inline

    if not shutil.which("c++"):
        pytest.skip("there is no C++ compiler")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", sysconfig.get_path("scripts"), prepend=os.pathsep)  # for ninja
        for name, source in {"test_extensions": SOURCE, "test_switching_on": SWITCHING_ON}.items():
            options = {"build_directory": str(tmp_path_factory.mktemp(name)), "no_implicit_headers": True}
            load_inline(name, source, is_python_module=False, **options)
    return torch.ops.test_extensions


def under_autocast(device, operator, mode, enabled=True):
    def story(wrap):
        step = wrap(lambda x: operator(x + 1) * 2)
        with mode(), autocast(device, enabled=enabled):
            return [step(rows(device)) for _ in range(STEPS)]

    return same_story(story)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("name", ["composite", "with_autograd"])
def test_cpp_that_could_switch_autocast_off_keeps_the_call_eager(device, extension, name, mode):
    with pytest.warns(EagerWarning, match=f"test_extensions::{name} may switch autocast off"):
        assert not any(entry.replays for entry in under_autocast(device, getattr(extension, name), mode))


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("name", ["plain", "with_a_rule"])
def test_cpp_that_autocast_reaches_in_plain_view_is_graphed(device, extension, name, mode):
    assert_replayed(under_autocast(device, getattr(extension, name), mode))


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_cpp_that_switches_autocast_on_keeps_the_call_eager(device, extension, mode):
    with pytest.warns(EagerWarning, match="test_extensions::mixed may switch autocast on"):
        assert not any(entry.replays for entry in under_autocast(device, extension.mixed, mode, enabled=False))


@pytest.mark.parametrize("name", ["composite", "with_autograd"])
def test_cpp_is_graphed_with_autocast_off_round_it(device, extension, name):
    operator = autocast(device, enabled=False)(lambda x: getattr(extension, name)(x))
    assert_replayed(under_autocast(device, operator, torch.no_grad))
