"""The widgets that make a config. Their values last for the session, so a visit to another page loses nothing."""

import contextlib
from typing import Any

import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from workbench.analysis.methods import METHOD_NOTES
from workbench.analysis.sweeps import whole_sweep
from workbench.catalogue.settings import join_values, split_values
from workbench.formats.rendering.markup import faint
from workbench.lab import Experiment, Param
from workbench.records.config import GRAPH_MODES, METHODS, WALL_METHODS, Config, Value
from workbench.records.errors import BadInput
from workbench.records.secrets import is_secret
from workbench.ui.shell import drafts
from workbench.ui.shell.drafts import remembered
from workbench.ui.shell.markup import show
from workbench.ui.shell.session import lab, reported

_FIRST_EXPERIMENT = "kernels/attention_decode"
_LARGEST_EXACT = 2**53 - 1  # in a browser's number field
_PLAIN_SETTINGS = ("cache", "seed", "budget_s", "timeout_s")
_SWEEP_HELP = (
    "Give each chosen parameter its values, with commas between, and double quotes round one that holds a comma. "
    "There is one run for each combination."
)
_MODES_HELP = (
    "- `capture`: one graph, captured by hand\n- `folded`: the same, replayed with no prologue\n"
    "- `regions`: the transform, which graphs what it can\n- `reduce-overhead`: torch.compile's own graphs"
)
_METHODS_HELP = "With none, the run gives the verdict alone.\n\n" + "\n".join(
    f"- `{name}`: {note.includes}" for name, note in METHOD_NOTES.items()
)


def fill(config: Config) -> None:
    """Sets the form to this config when it is next drawn."""
    if not lab().catalogue.has(config.experiment):
        raise BadInput(f"{config.experiment} is not in the catalogue. Run it from a terminal, with `workbench run`.")
    st.session_state["filled"] = config


def use(config: Config) -> None:
    """Draws the Run page anew, with this config in the form and no run."""
    fill(config)
    st.query_params.clear()
    st.rerun()


def for_cpu(config: Config) -> Config:
    methods = tuple(method for method in config.methods if method in WALL_METHODS)
    return config.model_copy(update={"graph": "off", "methods": methods or WALL_METHODS[:1]})


def resume() -> None:
    """A page that is reloaded gets back what was typed into it or, failing that, the settings of the run it shows."""
    if "experiment" in st.session_state or "filled" in st.session_state:
        return
    if typed := drafts.kept("form"):
        st.session_state.update(typed)
    elif config := _of_linked_run():
        fill(config)


def remember(experiment: Experiment) -> None:
    """Unless a reload would give the same form anyway."""
    opening = _of_linked_run() or _usual(experiment)
    same_experiment = opening.experiment == experiment.name and (_linked_id() or experiment.name == _FIRST_EXPERIMENT)
    blank = _values(opening if same_experiment else _usual(experiment), experiment) | {"label": ""}
    typed = {key: st.session_state[key] for key in blank if key in st.session_state}
    for param in experiment.params:  # whoever is sent this page's address gets the draft
        keys = _key(experiment, param), f"sweep-{experiment.name}-{param.name}"
        if any(is_secret(param.name, typed.get(key)) for key in keys):
            typed |= {key: blank[key] for key in keys}
    drafts.keep("form", None if same_experiment and typed.items() <= blank.items() else typed)


def _linked_id() -> str | None:
    return st.query_params.get("run") or st.query_params.get("before")


def _of_linked_run() -> Config | None:
    """For a point of a sweep that was started here, the whole sweep's."""
    with contextlib.suppress(BadInput):  # the run's own view says so if it is gone
        if (
            (run_id := _linked_id())
            and (run := lab().runs.get(run_id)).config
            and lab().catalogue.has(run.config.experiment)
        ):
            points = lab().runs.find(sweep=run.sweep) + lab().runs.recorded(sweep=run.sweep) if run.sweep else []
            return whole_sweep(run.config, points) if "run" in st.query_params else run.config
    return None


def pick_experiment() -> Experiment:
    experiments = {experiment.name: experiment for experiment in lab().catalogue.entries()}
    if not experiments:
        raise BadInput("The catalogue is empty. Put an experiment in the folder that WORKBENCH_EXPERIMENTS names.")
    if (draft := st.session_state.pop("filled", None)) and draft.experiment in experiments:
        st.session_state.update(_values(draft, experiments[draft.experiment]))
    first = _FIRST_EXPERIMENT if _FIRST_EXPERIMENT in experiments else next(iter(experiments))
    if st.session_state.get("experiment") not in experiments:
        st.session_state["experiment"] = first
    name = st.selectbox(
        "Experiment or program", experiments, on_change=_picked, args=(experiments,), **remembered("experiment")
    )
    return experiments[name]


def edit_config(experiment: Experiment, problem: DeltaGenerator) -> Config | None:
    """None, after saying why in `problem`, if the widgets do not make a valid config."""
    for key, value in _values(_usual(experiment), experiment).items():
        st.session_state.setdefault(key, value)
    capture = st.toggle("Capture a CUDA graph", help="Off, the step only runs eagerly.", **remembered("capture"))
    mode = st.selectbox(
        "Graph mode", GRAPH_MODES[1:], help=_MODES_HELP, disabled=not capture, **remembered("graph-mode")
    )
    unsafe = st.session_state[f"unsafe-{experiment.name}"]
    if unsafe and capture and mode == "regions":
        show(faint(f"Marked unsafe on the Regions page: {', '.join(unsafe)}"))
    fields = st.container()  # above the sweep, though it decides which of them there are
    sweep = _sweep(experiment)
    with fields:
        params = {param.name: _param(experiment, param) for param in experiment.params if param.name not in sweep}
    settings = _timing()
    with problem, reported():
        graph = mode if capture else "off"
        return lab().catalogue.resolve(
            experiment.name, params=params, sweep=sweep, graph=graph, unsafe=unsafe, **settings
        )
    return None


def edit_label() -> str:
    hint = "A few words to find it by"
    return st.text_input("Label of the run", placeholder=hint, key="label", live=True, persist_state="session").strip()


def _usual(experiment: Experiment) -> Config:
    config = Config.model_validate({"experiment": experiment.name, "graph": experiment.graph})
    return for_cpu(config) if experiment.on_cpu and lab().jobs.gpu_problem() else config


def _picked(experiments: dict[str, Experiment]) -> None:
    usual = _usual(experiments[st.session_state["experiment"]])
    st.session_state["capture"] = usual.graph != "off"
    if not usual.needs_gpu:
        st.session_state["methods"] = list(usual.methods)
    st.query_params.clear()


def _values(config: Config, experiment: Experiment) -> dict[str, object]:
    return {
        "experiment": config.experiment,
        "capture": config.graph != "off",
        "graph-mode": "capture" if config.graph == "off" else config.graph,
        f"unsafe-{experiment.name}": config.unsafe,
        "methods": list(config.methods),
        f"sweep-{experiment.name}": list(config.sweep),
        **{f"sweep-{experiment.name}-{param.name}": _sweep_text(param, config) for param in experiment.params},
        **{name: getattr(config, name) for name in _PLAIN_SETTINGS},
        **{_key(experiment, param): _held(param, config.params.get(param.name)) for param in experiment.params},
    }


def _key(experiment: Experiment, param: Param) -> str:
    """A parameter whose declaration was edited gets a new widget."""
    return f"param-{experiment.name}-{param}"


def _held(param: Param, given: Value | None) -> Value | None:
    """The value as its widget holds it: as text, for a number that is optional or very large."""
    value = param.default
    if given is not None:
        try:
            value = param.coerce(given)
        except BadInput:
            st.toast(f"`{param.name}` no longer takes its stored value, and is back at its default.")
    if value is None or param.choices or param.type is bool:
        return value
    return str(value) if param.default is None or (isinstance(value, int) and abs(value) > _LARGEST_EXACT) else value


def _param(experiment: Experiment, param: Param) -> object:
    key = _key(experiment, param)
    label, kept = param.name.replace("_", r"\_"), remembered(key)  # all that Markdown can find in an identifier
    unset: dict[str, Any] = {"placeholder": "as the experiment has it"} if param.default is None else {}
    if param.choices or (param.type is bool and unset):
        return st.selectbox(label, param.choices or (False, True), index=None if unset else 0, **unset, **kept)
    if param.type is bool:
        return st.toggle(label, **kept)
    if param.type is str or unset or isinstance(st.session_state[key], str):
        text = st.text_input(label, None if unset else "", **unset, **kept)
        return text or None if unset else text
    if param.type is int:
        return st.number_input(label, step=1, **kept)
    return st.number_input(label, format="%g", **kept)


def _sweep(experiment: Experiment) -> dict[str, list[str]]:
    """The values stay text here. The Lab checks them against each parameter's type."""
    if not experiment.params:
        return {}
    names = [param.name for param in experiment.params]
    key = f"sweep-{experiment.name}"
    st.session_state[key] = [name for name in st.session_state[key] if name in names]
    chosen = st.multiselect("Sweep over", names, placeholder="Nothing: one run", help=_SWEEP_HELP, **remembered(key))
    texts = {name: st.text_input(f"Values of `{name}`", live="700ms", **remembered(f"{key}-{name}")) for name in chosen}
    return {name: split_values(text) for name, text in texts.items()}


def _sweep_text(param: Param, config: Config) -> str:
    """The config's values or else, as a start, all the choices, or the default with a smaller and a larger one."""
    values = config.sweep.get(param.name) or param.choices or ((False, True) if param.type is bool else ())
    if not values and param.type is int and isinstance(param.default, int):
        values = list(dict.fromkeys((max(1, param.default // 4), param.default, param.default * 4)))
    return join_values(values or (() if param.default is None else [param.default]))


def _timing() -> dict[str, Any]:
    methods = st.multiselect("Timing methods", METHODS, help=_METHODS_HELP, placeholder="None", **remembered("methods"))
    cache = st.radio(
        "L2 cache", ("warm", "cold"), horizontal=True, help="Cold empties L2 before each sample.", **remembered("cache")
    )
    with st.expander("Seed and limits"):
        return {
            "methods": methods,
            "cache": cache,
            "seed": st.number_input("Seed", step=1, **remembered("seed")),
            "budget_s": st.number_input(
                "Sampling budget of a method (s)", step=0.5, format="%g", **remembered("budget_s")
            ),
            "timeout_s": st.number_input(
                "Time limit of the run (s)", step=60.0, format="%g", **remembered("timeout_s")
            ),
        }
