"""Uploading traces and bundles, and downloading runs. The browser sends bytes, and never a path."""

import functools
from collections.abc import Sequence

import streamlit as st
from streamlit.runtime.uploaded_file_manager import UploadedFile

from workbench.analysis.words import count
from workbench.formats.exports.kinds import EXPORT_FORMATS
from workbench.formats.importing import File
from workbench.formats.rendering.markup import faint, pill, quoting, table, tag
from workbench.lab.exchange import Imported
from workbench.records.errors import WorkbenchError
from workbench.records.run import Run
from workbench.ui.demos.cards import show_demos
from workbench.ui.exchange.share import share_menu
from workbench.ui.shell import links
from workbench.ui.shell.markup import notice, show
from workbench.ui.shell.session import lab
from workbench.views import words

_LARGEST_UPLOAD_MB = 2048
_BUTTON_PX = 170
_TOGETHER = "Traces that are dropped together make one run, as ranks do, or a capture and its replays"
_SOURCES = (
    (
        "torch.profiler trace",
        "`.json` or `.json.gz`, from `export_chrome_trace` or a TensorBoard folder.",
        "Profile the capture as well as some replays. Add `with_stack=True` for source lines.",
    ),
    (
        "Nsight Systems export",
        "`.sqlite`, from `nsys export --type sqlite report.nsys-rep`.",
        "Record from the program's start. Add `--cuda-graph-trace=node` to see inside each replay.",
    ),
    ("Workbench bundle", "`.wbz`, from Export on any run or demo.", "It holds whole runs, which keep their ids."),
)


def show_upload() -> None:
    if lab().read_only:
        st.info("This workbench is read-only, so it cannot import. Start your own with `workbench app`.")
        return
    files = st.file_uploader(
        "Drop traces or bundles here", accept_multiple_files=True, max_upload_size=_LARGEST_UPLOAD_MB, key="uploads"
    )
    together = st.toggle(_TOGETHER, value=True, key="together")
    earlier, by_id = st.session_state.get("imported", {}), {file.file_id: file for file in files}
    drops = [kept for drop in st.session_state.get("drops", []) if (kept := tuple(filter(by_id.__contains__, drop)))]
    drops += filter(None, [tuple(key for key in by_id if not any(key in drop for drop in drops))])
    st.session_state["drops"] = drops
    groups = drops if together else [(key,) for key in by_id]
    outcomes = {group: earlier.get(group) or _imported([by_id[key] for key in group]) for group in groups}
    st.session_state["imported"] = outcomes  # so that a rerun does not read a large file again
    for (file_id, *_), outcome in outcomes.items():
        if isinstance(outcome, str):
            notice("bad", tag("div", quoting(outcome), style="prose"))
        if isinstance(outcome, Imported):
            show_demos({each: lab().demos.get(each) for each in [outcome.demo_id] if each})
            for run in outcome:
                _show_imported(run, f"share-{file_id}-{run.id}", outcome.remarks.get(run.id, ""))


def show_sources() -> None:
    show(
        table(("What", "File", "To get a verdict"), ([tag("b", what), *map(quoting, rest)] for what, *rest in _SOURCES))
    )
    st.caption(
        "The format is told from the content, and nothing in a file is ever run. Larger files, KernelBench problems "
        "and flashinfer-bench solutions go through a terminal: `workbench import FILE` and `workbench run FILE`."
    )


def _imported(files: Sequence[UploadedFile]) -> Imported | str:
    try:
        with st.spinner(f"Reading {count(len(files), 'file')}"):
            return lab().exchange.import_files([File(file.getvalue(), file.name) for file in files])
    except WorkbenchError as error:
        return str(error) + " Remove that file, and the others are imported." * (len(files) > 1)


def _show_imported(run: Run, key: str, remark: str) -> None:
    word, tone = words.outcome(run)
    facts = faint(words.joined(words.provenance(run), words.codes(run)))
    with st.container(horizontal=True, vertical_alignment="center", wrap=False):
        notice(
            tone,
            tag("div", pill(word, tone), tag("b", run.name)),
            tag("div", words.sentence(run)),
            facts,
            tag("b", remark) if remark else "",
        )
        links.to_run(run.id)
        share_menu(run.id, key=key)


def export_menu(run_ids: Sequence[str], label: str = "Export", *, timeline: bool = False) -> None:
    """Each file is made only when its button is pressed. A Chrome trace needs one run, with a timeline."""
    name = run_ids[0] if len(run_ids) == 1 else f"{len(run_ids)}-runs"
    with st.popover(label, icon=":material/download:", disabled=not run_ids):
        for kind, known in EXPORT_FORMATS.items():
            if run_ids and (timeline or kind != "chrome"):
                data, file = functools.partial(lab().exchange.export, list(run_ids), kind), name + known.suffix
                with st.container(horizontal=True, vertical_alignment="center", wrap=False):
                    st.download_button(known.title, data, file, known.mime, on_click="ignore", width=_BUTTON_PX)
                    show(known.use, faint(f"It holds {known.holds}."))
