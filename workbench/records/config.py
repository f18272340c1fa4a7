"""What to run and how. A config is data and never holds code."""

import itertools
from typing import Any, Literal, get_args

from pydantic import BaseModel, ConfigDict, Field

GraphMode = Literal["off", "capture", "folded", "regions", "reduce-overhead"]
Method = Literal["cupti", "event", "event-gated", "wall", "wall-batch", "do_bench", "do_bench_cudagraph"]
Cache = Literal["warm", "cold"]
Value = bool | int | float | str

GRAPH_MODES: tuple[GraphMode, ...] = get_args(GraphMode)
METHODS: tuple[Method, ...] = get_args(Method)
DEFAULT_METHODS: tuple[Method, ...] = ("cupti", "event", "wall")
WALL_METHODS: tuple[Method, ...] = ("wall", "wall-batch")


class Config(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    experiment: str
    graph: GraphMode = "capture"
    methods: tuple[Method, ...] = DEFAULT_METHODS  # none: the verdict alone
    cache: Cache = "warm"
    seed: int = Field(0, ge=0, lt=2**31)
    budget_s: float = Field(1.0, gt=0, le=3600)  # the most that one timing method may sample for
    timeout_s: float = Field(600.0, gt=0, le=86400)
    unsafe: tuple[str, ...] = ()  # operators that the regions mode runs eagerly, such as aten.sort
    params: dict[str, Value] = {}
    sweep: dict[str, list[Value]] = {}

    @property
    def needs_gpu(self) -> bool:
        return self.graph != "off" or any(method not in WALL_METHODS for method in self.methods)

    def to_toml(self) -> dict[str, Any]:
        """Its keys as a file has them: without what is empty and optional."""
        return {k: v for k, v in self.model_dump(mode="json").items() if v or k not in ("unsafe", "params", "sweep")}

    def points(self) -> list["Config"]:
        """One config for each combination of the sweep; this config alone if there is no sweep."""
        return [
            self.model_copy(update={"params": self.params | dict(zip(self.sweep, values, strict=True)), "sweep": {}})
            for values in itertools.product(*self.sweep.values())
        ]


class ProgramConfig(BaseModel):
    """A plain program to watch."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    program: str
    arguments: tuple[str, ...] = ()
    verify: bool = False

    def to_toml(self) -> dict[str, Any]:
        return self.model_dump(mode="json")
