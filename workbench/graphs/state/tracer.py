"""Follows running Python line by line, to learn which host state it depends on and what it does outside the process."""

import builtins
import collections
import contextlib
import ctypes
import datetime
import gc
import importlib.util
import inspect
import io
import os
import sys
import threading
import time
import types
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Self

import torch

from workbench.graphs.cuda.dynamo_guards import original_of
from workbench.graphs.cuda.internals import has_host_lengths, hide_from_compiler, kernel_settings, without_modes
from workbench.graphs.errors import first_line
from workbench.graphs.state.bytecode import Lines, Path, Use, lines_of
from workbench.graphs.state.changes import Site
from workbench.graphs.state.code import is_builtin_file, is_users_file
from workbench.graphs.state.compiled_reads import CompiledReads
from workbench.graphs.state.dependencies import Dependencies, Reading
from workbench.graphs.state.reach import MISSING, is_closed
from workbench.graphs.state.reads import UNKNOWN, Reads

UNFOLLOWED = "_workbench_unfollowed"  # marks a function that runs paused, and so reads its arguments at each call
_CLOCKS = [getattr(time, name + unit) for name in ("time", "perf_counter", "monotonic") for unit in ("", "_ns")]
_CLOCKS += [time.localtime, time.gmtime, time.strftime, time.ctime, time.process_time]
_FILES = [open, os.open, os.write, os.stat, os.utime, os.listdir, os.scandir, os.mkdir, os.unlink, os.remove, os.rename]
_OUTSIDE = {id(each): f"calls {each.__name__}" for each in (print, input, os.urandom, os.system, *_FILES, *_CLOCKS)}
_OUTSIDE[id(torch.clear_autocast_cache)] = "clears autocast's cache"
_CHANNELS = {"queue", "_queue", "multiprocessing", "concurrent", "asyncio", "socket", "subprocess", "sqlite3"}
_EFFECTS = {("logging", "handle"): "writes to a log", ("torch.random", "manual_seed"): "seeds the random generators"}
_EFFECTS |= {("threading", "start"): "starts a thread", ("concurrent.futures.thread", "submit"): "uses other threads"}
_EFFECTS |= {("torch.serialization", verb): f"calls torch.{verb}" for verb in ("save", "load")}
# Nothing that runs inside these is the model's.
_MUTED = (
    "torch._dynamo.convert_frame",
    "torch._inductor.compile_fx",
    "importlib._bootstrap",
    "_frozen_importlib",
    "logging",
    "warnings",
)
_CTC_LOSS = ("torch.nn.functional", "ctc_loss")
_GPU_LIBRARIES = {"cupy", "cupy_backends", "cutlass", "cuda", "ctypes", "_ctypes", "_cffi_backend", "numba", "tvm_ffi"}
_AUTOGRAD = {"register_hook", "register_prehook", "retain_grad", "grad", "grad_fn", "is_leaf"}
_AUTOGRAD |= {"_push_saved_tensors_default_hooks"}
_MODULE_ACCESS = {torch.nn.Module.__getattr__.__code__: False, torch.nn.Module.__setattr__.__code__: True}


# CPython does not trace a thread that says that it is inside a trace function.
_this_thread = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThreadState_Get", ctypes.pythonapi))
_enter_tracing, _leave_tracing = (
    ctypes.PYFUNCTYPE(None, ctypes.c_void_p)((f"PyThreadState_{verb}Tracing", ctypes.pythonapi))
    for verb in ("Enter", "Leave")
)
_INERT = {torch.Tensor, bool, int, float, str, type(None), torch.Size, torch.dtype, torch.device}


class _Thread(threading.local):
    paused: bool | str = False  # or the name of the muted module that is running


_thread = _Thread()


@contextlib.contextmanager
def paused() -> Iterator[None]:
    """What is called in this block is not followed."""
    before, _thread.paused = _thread.paused, True
    try:
        yield
    finally:
        _thread.paused = before


def untraced(function: Callable[..., Any], *args: Any) -> Any:
    """Calls it with no trace function told of it, which is far cheaper than `paused` and than `sys.settrace`."""
    thread = _this_thread()
    _enter_tracing(thread)
    try:
        return function(*args)
    finally:
        _leave_tracing(thread)


class ReadTracer:
    """`with ReadTracer([("self", model)]) as tracer: model(x)`, on one thread.

    `roots` are the objects that the code is given and that outlast it. Globals need no root.
    """

    def __init__(self, roots: Iterable[tuple[str, Any]]) -> None:
        self.effects: dict[str, Site] = {}  # what the code does that is no change of a value, such as "calls print"
        self.autograd_uses: dict[str, Site] = {}  # attributes by which it looks into the autograd graph, or hooks it
        self.compiled_files: set[str] = set()  # the modules that Inductor generated for it
        self.compiled = False  # whether it ran code from `torch.compile`
        self.calls_native = False  # whether it calls compiled code that is not torch's, which may launch kernels
        self.unrecorded: Site | None = None  # of a `ctc_loss` that had to run with no dispatch mode
        self._reads = Reads(self._note_effect)
        self._roots = list(roots)
        self._seen: set[types.CodeType] = set()  # code that has run, and that of the functions that it may make
        self._plain: set[type] = {
            *_INERT,
            types.FunctionType,
            types.ModuleType,
            dict,
            collections.OrderedDict,
            list,
            tuple,
        }
        self._done: dict[tuple[int, int], Use] = {}
        self._learnable, self._stores, self._trusted = 0, 0, False

    @property
    def dependencies(self) -> Dependencies:
        return self._reads.dependencies

    def __enter__(self) -> Self:
        for function in (ReadTracer._on_call, _FrameTracer.__call__, _resume):
            hide_from_compiler(function)
        self._reads.contents(torch.backends, Reading(kernel_settings), "a setting of torch, such as in torch.backends")
        self._reads.escape(torch.Tensor)
        for name, root in self._roots:
            self._reads.lasts(root, name)
            if type(root) is types.MethodType or not _has_python_call(root):
                self._reads.escape(root)
        self._before = sys.gettrace(), _thread.paused
        self._installed, _thread.paused = self._on_call, False
        sys.settrace(self._installed)
        return self

    def __exit__(self, *_: object) -> None:
        if sys.gettrace() is self._installed:
            sys.settrace(self._before[0])
        else:
            self.effects.setdefault("is being debugged", Site())
        _thread.paused = self._before[1]
        self._reads.close()
        del self._installed, self._before, self._roots  # some of which would make a cycle

    def _on_call(self, frame: types.FrameType, _event: str, _argument: Any) -> Any:
        module, code = frame.f_globals.get("__name__") or "", frame.f_code
        if module.startswith("workbench.graphs"):  # most calls are the recorder's own
            return None
        if (module, code.co_name) in _EFFECTS and _thread.paused in (False, "logging"):
            self.effects.setdefault(_EFFECTS[module, code.co_name], self._reads.site)
        if (module, code.co_name) == _CTC_LOSS and _thread.paused not in _MUTED and has_host_lengths(frame):
            self.unrecorded = self._reads.site
            return without_modes(frame)
        if _thread.paused:
            return None
        if module in _MUTED:
            _thread.paused, frame.f_trace_lines = module, False
            return _resume
        has_graph = "__compiled_fn" in "".join(code.co_names)
        if has_graph or original_of(code):
            self.compiled |= has_graph
            return self._begin_compiled(frame)
        if is_closed(module):
            if module.startswith("torch._inductor.runtime.compile_tasks."):
                self.compiled_files.add(code.co_filename)
            self.calls_native |= module.partition(".")[0] in _GPU_LIBRARIES
            return None
        if _callers_tracer(frame) is None and not _is_models(module, code):
            return None
        try:
            return self._begin(frame)
        except Exception as error:
            return self._fail(error)

    def _begin(self, frame: types.FrameType) -> "_FrameTracer | None":
        code, reads = frame.f_code, self._reads
        reads.runs(code)
        if (store := _MODULE_ACCESS.get(code)) is not None:
            variables = frame.f_locals
            reads.escape(reads.attribute(variables["self"], variables["name"], store=store))
            return None
        if code not in self._seen:
            self._meet(code)
        if "locals" in code.co_names:  # before Python 3.13, a later look at its variables would change that dict
            for name, value in frame.f_locals.items():
                reads.cell(name, value, store=False)
                reads.escape(value)
        caller = _callers_tracer(frame)
        return _FrameTracer(self, frame, caller if isinstance(caller, _FrameTracer) else None)

    def _begin_compiled(self, frame: types.FrameType) -> "_FrameTracer | None":
        """Its lines are the model's, even where it stands for a wrapper of torch's."""
        try:
            lines, self._trusted = self._begin(frame), False
            CompiledReads(self._reads, frame).follow()
        except Exception as error:
            self._fail(error)
            return None
        return lines

    def _meet(self, code: types.CodeType) -> None:
        """A closure that was called from C, as a custom operator is, can be found only by its code."""
        if code.co_freevars and code not in self._reads.functions and not is_builtin_file(code.co_filename):
            for each in gc.get_referrers(code) if code.co_freevars != ("__class__",) else ():
                if type(each) is types.FunctionType:
                    self._reads.lasts(each, each.__name__)
        queue = [code]
        for each in queue:
            self._seen.add(each)
            queue += [inner for inner in each.co_consts if type(inner) is types.CodeType]

    def run_line(self, frame: types.FrameType, lines: Lines, site: Site, trusted: bool) -> None:
        reads = self._reads
        reads.site, self._trusted = site, trusted
        try:
            # Asking for them also lets go of the values that the frame had at the line before.
            variables = {} if lines.calls_locals else frame.f_locals
            for use in lines.starting_at(frame.f_lasti):
                path = use.path
                if path.scope == "local" and not path.steps:
                    value = variables.get(path.root)
                    if type(value) not in _INERT or reads.name(value):  # most variables are the call's own tensors
                        self._use(use, frame, variables)
                elif not use.fixed:
                    self._use(use, frame, variables)
                elif (key := (id(use), id(frame.f_globals))) not in self._done:
                    self._done[key] = use
                    self._use(use, frame, variables)
            if len(reads.dependencies.tensors) > self._learnable and torch.is_grad_enabled():
                keys = list(reads.dependencies.tensors)
                for each in keys[self._learnable :]:
                    reads.learnable(each)
                self._learnable = len(keys)
        except Exception as error:
            self._fail(error)

    def _use(self, use: Use, frame: types.FrameType, variables: Any) -> None:
        value = self._follow(use.path, frame, variables, store=use.kind == "store")
        if use.kind == "store" and self._reads.stores != self._stores:
            self._done, self._stores = {}, self._reads.stores
        if value is UNKNOWN or use.kind in ("peek", "store"):
            return
        lasting = not issubclass(type(value), torch.Tensor) and self._reads.name(value)
        if lasting and use.callee and self._runs_unfollowed(use.callee, frame, variables):
            return self.dependencies.pinned.add(id(value))
        if use.kind == "length" and self._reads.length(value):
            return
        self._look_at(value)
        if use.kind == "show" and type(value) is types.SimpleNamespace:  # which C does by all its attributes
            self._reads.every_attribute(value)
        if use.kind != "call" or not _has_python_call(value):
            self._reads.escape(value)

    def _runs_unfollowed(self, callee: Path, frame: types.FrameType, variables: Any) -> bool:
        function = self._follow(callee, frame, variables)
        if function is UNKNOWN and callee.steps and type(name := callee.steps[-1][1]) is str:
            owner = self._follow(callee._replace(steps=callee.steps[:-1]), frame, variables)
            function = getattr(type(owner), name, None)
        return type(function) is types.FunctionType and UNFOLLOWED in vars(function)

    def _follow(self, path: Path, frame: types.FrameType, variables: Any, *, store: bool = False) -> Any:
        reads, last, inherited = self._reads, len(path.steps) - 1, False
        value = self._root(path, frame, variables, store and last < 0)
        for at, (kind, argument) in enumerate(path.steps):
            if kind == "super":
                inherited = True
                continue
            key = argument if type(argument) is str else self._follow(argument, frame, variables)
            if kind == "attribute" and type(key) is str and key in _AUTOGRAD:
                self.autograd_uses.setdefault(key, reads.site)
            if value is UNKNOWN:
                reads.escape(key)
            else:
                self._look_at(value, key)
            if kind != "attribute":
                value = value if value is UNKNOWN else reads.item(value, key, kind, store=store and at == last)
            elif type(key) is not str:
                value = reads.every_attribute(value)
            elif value is UNKNOWN:
                reads.anywhere(key)
            else:
                value = reads.attribute(value, key, store=store and at == last)
            if inherited or value is MISSING:  # what was found may belong to the class that `super()` skips
                reads.escape(value)
                value, inherited = UNKNOWN, False
        return value

    def _root(self, path: Path, frame: types.FrameType, variables: Any, store: bool) -> Any:
        scope, root, reads = path.scope, path.root, self._reads
        if scope in ("local", "cell"):
            value = variables.get(root, MISSING)
            if root in frame.f_code.co_freevars:
                reads.cell(root, value, store=store)
        elif scope == "global":
            own = (
                variables is not frame.f_globals and not frame.f_code.co_flags & inspect.CO_OPTIMIZED
            )  # as in a class's body
            value = variables.get(root, MISSING) if own else MISSING
            if value is MISSING and not (own and store):
                value = reads.entry(reads.namespace(frame.f_globals, ""), root, store=store)
            value = vars(builtins).get(root, MISSING) if value is MISSING else value
        elif scope == "joined":
            parts = [self._follow(part, frame, variables) for part in root]
            value = (
                "".join(map(str, parts)) if {*map(type, parts)} <= {str, int if len(parts) == 1 else str} else MISSING
            )
        elif scope == "globals":
            value = reads.lasts(frame.f_globals, "globals()")
        elif scope == "module":
            value = sys.modules.get(importlib.util.resolve_name(root, frame.f_globals.get("__package__")), MISSING)
        else:
            value = root if scope == "constant" else MISSING
        return UNKNOWN if value is MISSING else value

    def _look_at(self, value: Any, attribute: Any = None) -> None:
        if (kind := type(value)) in self._plain:
            return
        package = (kind.__module__ or "").partition(".")[0] if type(kind.__module__) is str else ""
        if kind is types.BuiltinFunctionType:
            if effect := _OUTSIDE.get(id(value)):
                self._note_effect(effect)
            package = (value.__module__ or "builtins").partition(".")[0]
            self.calls_native |= package not in sys.stdlib_module_names and package not in ("torch", "numpy")
        elif (value is datetime.datetime or value is datetime.date) and attribute in ("now", "utcnow", "today"):
            self._note_effect("reads the clock")
        elif (package in _CHANNELS or issubclass(kind, io.IOBase)) and (name := self._reads.name(value)):
            self._note_effect(f"uses {name}")
        self.calls_native |= package in _GPU_LIBRARIES
        if issubclass(kind, torch.nn.Module | torch.Tensor) and package not in _GPU_LIBRARIES:
            self._plain.add(kind)
            self._reads.escape(kind)

    def _note_effect(self, effect: str) -> None:
        if not self._trusted:  # torch's own, such as a random id for a checkpoint, are nothing to the program
            self.effects.setdefault(effect, self._reads.site)

    def _fail(self, error: Exception) -> None:
        """An error in a trace function would come out of the program's own line."""
        self.effects.setdefault(f"has a line that could not be followed ({first_line(error)})", self._reads.site)


class _FrameTracer:
    __slots__ = ("_lines", "_tracer", "inherited", "site", "trusted")

    def __init__(self, tracer: ReadTracer, frame: types.FrameType, caller: "_FrameTracer | None") -> None:
        file, self._tracer, self._lines = frame.f_code.co_filename, tracer, lines_of(frame.f_code)
        self.site: Site | None = None  # of the user's innermost line
        self.inherited: bool = not is_users_file(file)
        in_torch = frame.f_globals.get("__name__", "").startswith("torch.")
        self.trusted: bool = in_torch or (is_builtin_file(file) and caller is not None and caller.trusted)
        if self.inherited and caller:
            self.site = caller.site

    def __call__(self, frame: types.FrameType, event: str, _argument: Any) -> Self:
        if event == "line" and not _thread.paused:
            if (site := self.site) is None or not self.inherited:
                site = Site(frame.f_code.co_filename, frame.f_lineno)
                self.site = None if self.inherited else site
            self._tracer.run_line(frame, self._lines, site, self.trusted)
        return self


def _callers_tracer(frame: types.FrameType) -> Any:
    function = frame.f_back and frame.f_back.f_trace
    return getattr(function, "__wrapped__", function)


def _resume(_frame: types.FrameType, event: str, _argument: Any) -> Any:
    if event == "return":
        _thread.paused = False
    return _resume


def _has_python_call(value: Any) -> bool:
    """Then calling it shows no more of it than those lines read."""
    call = next((vars(base)["__call__"] for base in type(value).__mro__ if "__call__" in vars(base)), None)
    return type(call) is types.FunctionType and not is_closed(call.__globals__.get("__name__", ""))


def _is_models(module: str, code: types.CodeType) -> bool:
    """Of a function whose caller is not followed. The standard library may be working for that caller alone."""
    return not is_builtin_file(code.co_filename) or module.startswith("torch.")
