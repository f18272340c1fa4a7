"""The transform itself."""

import copy
import threading
import weakref
from collections.abc import Callable, Hashable
from typing import Any, Self

import torch

from workbench.graphs.build.attempt import Surround
from workbench.graphs.build.warm_up import roots_of
from workbench.graphs.cache import Cache
from workbench.graphs.cuda.backend import Backend
from workbench.graphs.cuda.internals import any_mode_is_on, default_device
from workbench.graphs.cuda.versions import too_old
from workbench.graphs.entry import CacheEntry, name_of
from workbench.graphs.entry_states import Warming
from workbench.graphs.errors import Refusal, warn
from workbench.graphs.optrace.eager_functions import active
from workbench.graphs.policy import FEWEST_WARM_UPS, Policy
from workbench.graphs.proxy import Proxy
from workbench.graphs.replay.call import Call
from workbench.graphs.replay.keys import Keys
from workbench.graphs.state.changes import Change
from workbench.graphs.state.reach import Reach
from workbench.graphs.state.snapshot import room_bytes
from workbench.graphs.variants import Variants
from workbench.records.plan import Report
from workbench.records.plan_text import explain

_RESTLESS_MISSES = 32
_CHANGES_TOO_OFTEN = (
    "{} stays eager for ({}) while a value that it reads changes too often for a graph to pay: {}. Keep that value "
    "in a tensor on the GPU and update it in place, or pass it in as a tensor."
)


class Graphed(Proxy):
    """`Graphed(model)(*args)` gives what `model(*args)` gives, from CUDA graphs where it can.

    For each cache key the first calls run eagerly and are compared, the next also captures, and the one after that
    verifies a replay against eager. From then on the model's Python runs only when something that it read has
    changed. What cannot be graphed stays eager, with an `EagerWarning` that says why.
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
            # The guard reads every module, so the entry that served the last two calls is launched first.
            expected = self._last() if self._steady and not (kwargs or any_mode_is_on()) else None
            started, self._steady = expected.launch_before_checks(args) if expected else None, False
            if (call := self._call(args, kwargs)) is None:
                return self.__wrapped__(*args, **kwargs)
            key = self.policy.cache_key(call)
            if (variants := self._cache.variants.get(key)) is None or (entry := variants.find()) is None:
                return self._miss(key, variants, call)
            self._cache.hit(entry)
            self._misses_in_a_row = 0
            if not entry.fits(call):
                return self._eagerly("cache_key gives one key to tensors of different layouts", args, kwargs)
            self._steady, self._last = self._last() is entry, weakref.ref(entry)
            if entry.phase in ("graphed", "eager"):
                return entry(call, started if entry is expected else None)
            return self._prepare(entry, call)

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
        """Forgets every graph, and frees its memory. Call it after changing state that Python cannot see."""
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
            call = self._keys.call(args, kwargs, default_device())
            reason = "an argument is a sparse, nested or wrapper tensor, which has no single address"
        except Refusal as refusal:
            call, reason = None, str(refusal)
        if call is None:
            warn(f"This call stays eager: {reason}.")
        return call

    def _eagerly(self, reason: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        warn(f"This call stays eager: {reason}.")
        return self.__wrapped__(*args, **kwargs)

    def _miss(self, key: Hashable, variants: Variants | None, call: Call) -> Any:
        self._cache.misses += 1
        changes: list[Change] = []
        if variants is None:
            self._count_new_key()
        else:
            latest = variants.entries[0]
            changes = latest.guard.changes() if latest.guard else []
            if not variants.admits(changes):
                if changes and not variants.warned and latest.phase != "eager":
                    variants.warned = True
                    warn(_CHANGES_TOO_OFTEN.format(name_of(self.__wrapped__), latest.text, changes[0]))
                return self.__wrapped__(*call.args, **call.kwargs)
            self._make_room(variants, call)
        entry = CacheEntry(
            self.__wrapped__, self.policy, self._backend, call, self._text(call, key), self._start(variants, call)
        )
        entry.notes += [f"It serves another host state than the entry before it: {each}." for each in changes[:1]]
        self._cache.put(key, entry, variants or Variants())
        return self._prepare(entry, call)

    def _count_new_key(self) -> None:
        self._misses_in_a_row += 1
        if self._misses_in_a_row >= _RESTLESS_MISSES:
            warn(
                "Every call has a new cache key, so none is graphed. Pad the shapes, pass numbers that change as "
                "tensors, or give the cache more capacity."
            )

    def _start(self, variants: Variants | None, call: Call) -> Warming:
        """Calls that have been seen to repeat, in another state or with other strides, need not wait as long."""
        for strides in {entry.strides for entry in self._cache.entries.values()} - {call.key.strides}:
            other = copy.copy(call)
            other.key = call.key._replace(strides=strides)
            alike = self._cache.variants.get(self.policy.cache_key(other))
            if alike and (lent := next(filter(None, (entry.lend() for entry in alike.entries)), None)):
                return Warming(FEWEST_WARM_UPS, lent)
        repeats = variants is not None and variants.captured
        return Warming(FEWEST_WARM_UPS if repeats else self.policy.warm_ups)

    def _make_room(self, variants: Variants, call: Call) -> None:
        """The graphs of earlier states, and the tensors that only they still hold, may take a share of free memory."""
        current = Reach(roots_of(self.__wrapped__, call))
        device = self._backend.choose([*call.tensors, *current.tensors.values()])
        room, counted = room_bytes(device) if device else 0, set(current.names)
        for entry in list(variants.entries):
            stale = {id(each): each for each in entry.guard.storages if id(each) not in counted} if entry.guard else {}
            held = (entry.pool_bytes() or 0) + sum(storage.nbytes() for storage in stale.values())
            if held > room or (entry.guard and not entry.guard.memory_holds()):
                self._cache.discard(entry)
                self._cache.evictions += 1
            else:
                room, counted = room - held, counted | stale.keys()

    def _prepare(self, entry: CacheEntry, call: Call) -> Any:
        """A call may show that an argument is part of the model's state, which changes the keys of later ones."""
        keys, guard = self._keys, entry.guard
        result = entry(call)
        if keys and entry.guard and entry.guard is not guard:
            keys.note_state(entry.guard.storages)
        if entry.captures and (variants := self._cache.variants.get(entry.key)):
            variants.captured = True
        return result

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
    variants = call and fast.cache.variants.get(fast.policy.cache_key(call))
    if call and variants and (entry := variants.find()):
        entry.recapture(call, surround)
