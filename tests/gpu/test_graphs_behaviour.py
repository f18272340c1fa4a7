"""The transform's suite for CPU tensors, again with real captures."""

import pytest

from tests.graphs.test_autocast import *  # noqa: F403
from tests.graphs.test_backward import *  # noqa: F403
from tests.graphs.test_compiled import *  # noqa: F403
from tests.graphs.test_docs import *  # noqa: F403
from tests.graphs.test_eager_functions import *  # noqa: F403
from tests.graphs.test_eager_path import *  # noqa: F403
from tests.graphs.test_early_launch import *  # noqa: F403
from tests.graphs.test_effects import *  # noqa: F403
from tests.graphs.test_extensions import *  # noqa: F403
from tests.graphs.test_host_changes import *  # noqa: F403
from tests.graphs.test_inputs import *  # noqa: F403
from tests.graphs.test_methods import *  # noqa: F403
from tests.graphs.test_models import *  # noqa: F403
from tests.graphs.test_nested_kernels import *  # noqa: F403
from tests.graphs.test_outputs import *  # noqa: F403
from tests.graphs.test_random_changes import *  # noqa: F403
from tests.graphs.test_regions import *  # noqa: F403
from tests.graphs.test_safety import *  # noqa: F403
from tests.graphs.test_shapes import *  # noqa: F403
from tests.graphs.test_special_methods import *  # noqa: F403
from tests.graphs.test_tuning import *  # noqa: F403
from workbench.graphs import Policy

pytestmark = pytest.mark.gpu


@pytest.fixture
def device(monkeypatch):
    monkeypatch.setattr(Policy, "keep_faster", False)  # which depends on the clock
    return "cuda"
