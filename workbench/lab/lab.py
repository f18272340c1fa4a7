"""The Lab. Parts that need the store load on first use, so that a run's children start before SQLAlchemy loads."""

from __future__ import annotations

import functools
import os
from typing import TYPE_CHECKING, Self

from workbench.jobs.runner import Runner
from workbench.lab.access import Access
from workbench.lab.catalogue import Catalogue
from workbench.lab.jobs import Jobs

if TYPE_CHECKING:
    from workbench.lab.demos import Demos
    from workbench.lab.exchange import Exchange
    from workbench.lab.runs import Runs
    from workbench.store.runs import Store


class Lab:
    """Its `catalogue`, `jobs`, `runs` and `exchange`, and the `demos` made of its runs. Threads may share one."""

    def __init__(
        self,
        store: str | os.PathLike[str] | None = None,
        *,
        read_only: bool = False,
        keep_ready: bool = False,
        ray: str | None = None,
        catalogue_only: bool = False,
    ):
        """With `ray`, the address of a Ray cluster's dashboard, experiments and calibrations run there.

        `catalogue_only` is for callers that a browser drives: even a stored config may have come from an upload.
        """
        ray = ray or os.environ.get("WORKBENCH_RAY")
        self.read_only = read_only
        self._access = Access(os.fspath(store) if store else os.environ.get("WORKBENCH_STORE"), read_only)
        self._runner = Runner(lambda: self.store, keep_ready=keep_ready and not read_only, ray=ray)
        self.catalogue = Catalogue(self._access, catalogue_only)
        self.jobs = Jobs(self._access, self.catalogue, self._runner, bool(ray))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Cancels the runs that this Lab started, and waits for them to end."""
        self._runner.close()
        self._access.close()

    @property
    def store(self) -> Store:
        return self._access.store

    @functools.cached_property
    def runs(self) -> Runs:
        from workbench.lab.runs import Runs

        return Runs(self._access, self._runner)

    @functools.cached_property
    def demos(self) -> Demos:
        from workbench.lab.demos import Demos

        return Demos(self._access, self.runs)

    @functools.cached_property
    def exchange(self) -> Exchange:
        from workbench.lab.exchange import Exchange

        return Exchange(self._access, self.runs, self.demos)
