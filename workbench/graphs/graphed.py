"""The transform itself."""

import copy
import threading
import weakref
from collections.abc import Callable, Hashable
from typing import Any, Self

import torch

from workbench.graphs.build.attempt import Surround
from workbench.graphs.cache import Cache
from workbench.graphs.cuda.backend import Backend
from workbench.graphs.cuda.versions import too_old
from workbench.graphs.entry import CacheEntry
from workbench.graphs.errors import Refusal, warn
from workbench.graphs.optrace.eager_functions import active
from workbench.graphs.policy import Policy
from workbench.graphs.proxy import Proxy
from workbench.graphs.replay.call import Call, Keys
from workbench.records.plan import Report
from workbench.records.plan_text import explain

_RESTLESS_MISSES = 32


class Graphed(Proxy):
    """`Graphed(model)(*args)` gives what `model(*args)` gives, from CUDA graphs where it can.

    For each cache key the first calls run eagerly and are compared, the next also captures, and the one after that
    verifies a replay against eager. From then on the model's Python no longer runs. What cannot be graphed stays
    eager, with an `EagerWarning` that says why.
    """

    _backend = Backend()

    def __init__(self, model: Callable[..., Any], policy: Policy | None = None, cache: Cache | None = None) -> None:
        if not callable(model):
            raise TypeError(f"Graphed needs a module or a function, not a {type(model).__name__}.")
        if isinstance(policy, type):
            raise TypeError(f"Give an instance of the policy: {policy.__name__}().")
        self.policy, self.__wrapped__ = policy or Policy(), model
        self._keys: Keys | None = None
        self._lock = threading.RLock()  # calls share the graphs' buffers
        self._misses_in_a_row = 0
        self._last: Callable[[], CacheEntry | None] = lambda: None
        self._steady = False
        self.cache = Cache() if cache is None else cache

    @property
    def cache(self) -> Cache:
        return self._cache

    @cache.setter
    def cache(self, cache: Cache) -> None:
        if cache.claimed:
            raise ValueError("This cache belongs to another transform, whose graphs read other weights.")
        cache.claimed, self._cache = True, cache

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if active.recorder is not None or self._backend.capturing():
            return self.__wrapped__(*args, **kwargs)  # it becomes part of the outer graph
        with self._lock:
            # Making the key reads every module, so the entry that served the last two calls is launched first.
            expected = self._last() if self._steady and not kwargs else None
            started, self._steady = expected and expected.launch_before_checks(args), False
            if (call := self._call(args, kwargs)) is None:
                return self.__wrapped__(*args, **kwargs)
            key = self.policy.cache_key(call)
            if (entry := self._cache.get(key)) is None:
                return self._miss(args, kwargs)
            self._misses_in_a_row = 0
            if not entry.fits(call):
                return self._eagerly("cache_key gives one key to tensors of different layouts", args, kwargs)
            self._steady, self._last = self._last() is entry, weakref.ref(entry)
            if entry.phase in ("graphed", "eager"):
                return entry(call, started if entry is expected else None)
            return self._early(entry, key, call)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        """As a decorator on a method. The instance is an argument like any other, and is keyed by identity."""
        return self if instance is None else lambda *args, **kwargs: self(instance, *args, **kwargs)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """A transform of a copy of the model, under the same policy, with no graphs yet."""
        memo[id(self)] = twin = object.__new__(type(self))
        vars(twin).update(vars(self), _keys=None, _lock=threading.RLock(), _cache=self._cache._emptied(), _steady=False)
        twin.__wrapped__ = copy.deepcopy(self.__wrapped__, memo)
        return twin

    def reset(self) -> None:
        """Forgets every graph, and frees its memory. Call it after changing something that the model's Python reads."""
        with self._lock:
            self._cache.clear()
            self._keys = None

    def report(self) -> Report:
        """Each cache entry, with its plan."""
        with self._lock:
            entries = [entry.report() for entry in self._cache.entries.values()]
            return Report(entries, self._cache.hits, self._cache.misses, self._cache.evictions)

    def explain(self) -> str:
        """The report, as text."""
        return explain(self.report())

    def _call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Call | None:
        if self._keys is None and (problem := too_old(torch.__version__)):
            warn(f"{problem.rstrip('.')}; until then every call is eager.")
            return None
        self._keys = self._keys or Keys(self.__wrapped__, self.policy)
        try:
            call = self._keys.call(args, kwargs)
            reason = "an argument is a sparse, nested or wrapper tensor, which has no single address"
        except Refusal as refusal:
            call, reason = None, str(refusal)
        if call is None:
            warn(f"This call stays eager: {reason}.")
        return call

    def _eagerly(self, reason: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        warn(f"This call stays eager: {reason}.")
        return self.__wrapped__(*args, **kwargs)

    def _miss(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        assert self._keys
        self._misses_in_a_row += 1
        if self._cache.misses > 1:  # or the survey has only just been made
            self._keys.survey()
        call = self._keys.call(args, kwargs)
        assert call
        if self._misses_in_a_row >= _RESTLESS_MISSES:
            warn(
                "Every call has a new cache key, so none is graphed. Pad the shapes, pass numbers that change as "
                "tensors, or give the cache more capacity."
            )
        entry = CacheEntry(self.__wrapped__, self.policy, self._backend, self._keys.mutated)
        key = self.policy.cache_key(call)
        entry.label(self._text(call, key), call)
        self._cache.put(key, entry)
        return self._early(entry, key, call)

    def _early(self, entry: CacheEntry, key: Hashable, call: Call) -> Any:
        """A call may show that an argument is written. Its strides are then part of the key."""
        assert self._keys
        keys, captures = self._keys, entry.captures
        mutated = len(keys.mutated)
        result = entry(call)
        if len(keys.mutated) != mutated:
            self._file_again(entry, key, call)
        if entry.captures != captures or not entry.hits:
            keys.survey()  # modules and tensors that the first call made, or that have moved
        return result

    def _file_again(self, entry: CacheEntry, key: Hashable, call: Call) -> None:
        assert self._keys
        call.key = self._keys.with_strides(call)
        self._cache.discard(key)
        key = self.policy.cache_key(call)
        entry.label(self._text(call, key), call)
        self._cache.put(key, entry)

    def _text(self, call: Call, key: Hashable) -> str:
        assert self._keys
        if key is call.key:
            return self._keys.text(call)
        extra = [part for part in key if part is not call.key] if type(key) is tuple else ["the policy's own key"]
        return ", ".join([self._keys.text(call), *(f"{part!s:.60}" for part in extra)])


def recapture(fast: Graphed, args: tuple[Any, ...], surround: Surround) -> None:
    """For an audit, which wants to see the capture that is kept and no other. This is not a call.

    `surround` is entered round each capture itself, and not round the copies that undo it.
    """
    call = fast._call(args, {})
    if call and (entry := fast.cache.entries.get(fast.policy.cache_key(call))):
        entry.recapture(call, surround)
