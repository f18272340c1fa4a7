"""Graph any model in one line: `fast = Graphed(model)`. Needs torch and cuda-bindings, and never starts CUPTI.

Names load on first use, so that planning needs no torch.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from workbench.graphs.cache import Cache as Cache
    from workbench.graphs.cuda.folded import FoldedGraph as FoldedGraph
    from workbench.graphs.errors import EagerWarning as EagerWarning
    from workbench.graphs.errors import ReplayError as ReplayError
    from workbench.graphs.graphed import Graphed as Graphed
    from workbench.graphs.optrace.eager_functions import eager as eager
    from workbench.graphs.planning.planner import plan as plan
    from workbench.graphs.planning.tags import Tag as Tag
    from workbench.graphs.planning.tags import Tags as Tags
    from workbench.graphs.planning.tags import tags as tags
    from workbench.graphs.policy import Policy as Policy
    from workbench.graphs.policy import mark_static as mark_static
    from workbench.graphs.replay.call import Call as Call

_HOMES = {
    "Cache": "cache",
    "Call": "replay.call",
    "EagerWarning": "errors",
    "FoldedGraph": "cuda.folded",
    "Graphed": "graphed",
    "Policy": "policy",
    "ReplayError": "errors",
    "Tag": "planning.tags",
    "Tags": "planning.tags",
    "eager": "optrace.eager_functions",
    "mark_static": "policy",
    "plan": "planning.planner",
    "tags": "planning.tags",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
