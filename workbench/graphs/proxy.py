"""Stands in for a model, so that it can sit where the model sat."""

from typing import Any

import torch

from workbench.graphs.methods import Routed, calls_back

_CHAINED = ("train", "eval", "to", "cuda", "cpu", "float", "double", "half", "bfloat16", "requires_grad_", "apply")


class Proxy:
    """The model's own attributes, such as `parameters` and `eval`, are read and set through it.

    Its own methods, such as `generate`, call this in its place.
    """

    __wrapped__: Any
    _lock: Any

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """A parent registers only a Module as its child. Else the weights would be missing from its state_dict."""
        return torch.nn.Module if isinstance(vars(self).get("__wrapped__"), torch.nn.Module) else type(self)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        value = getattr(model := self.__wrapped__, name)
        if calls_back(model, name, value):
            return Routed(self, self._lock, name, value)
        if name not in _CHAINED or not callable(value):
            return value
        return lambda *args, **kwargs: self if (result := value(*args, **kwargs)) is model else result

    def __setattr__(self, name: str, value: Any) -> None:
        own = name[0] == "_" or name in vars(self) or hasattr(type(self), name)
        if not own and hasattr(vars(self).get("__wrapped__"), name):
            setattr(self.__wrapped__, name, value)
        else:
            object.__setattr__(self, name, value)
