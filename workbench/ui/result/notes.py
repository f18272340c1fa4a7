"""A run's label and notes. Another tab, or an import, may change them while they are being edited here."""

from dataclasses import dataclass

import streamlit as st

from workbench.formats.rendering.markup import faint, tag
from workbench.lab.merging import both_notes
from workbench.records.errors import Conflict
from workbench.records.run import Run
from workbench.ui.shell import drafts
from workbench.ui.shell.markup import notice
from workbench.ui.shell.session import lab, reported

_FIELDS = ("label", "notes")


@dataclass(frozen=True)
class _Edit:
    seen: dict[str, str]  # as it was stored when the typing began
    typed: dict[str, str]

    @property
    def changed(self) -> dict[str, str]:
        return {name: text for name, text in self.typed.items() if text != self.seen[name]}

    def over(self, stored: dict[str, str]) -> "_Edit":
        """A field that has no unsaved text follows the store."""
        following = {
            name: text for name, text in stored.items() if name not in self.changed or self.typed[name] == text
        }
        return _Edit(self.seen | following, self.typed | following)


@st.fragment
def edit_notes(run_id: str) -> None:
    with reported():
        stored = _stored(lab().runs.get(run_id))
        edit = _current(run_id, stored).over(stored)
        for name, text in edit.typed.items():
            if st.session_state.get(f"{name}-{run_id}") != text:
                st.session_state[f"{name}-{run_id}"] = text
        st.session_state[f"notes-seen-{run_id}"] = edit.seen
        drafts.keep(f"notes-{run_id}", edit if edit.changed else None)
        st.text_input("Label", live=True, **drafts.remembered(f"label-{run_id}"))
        st.text_area("Notes", **drafts.remembered(f"notes-{run_id}"))
        if clashing := [name for name in edit.changed if stored[name] != edit.seen[name]]:
            _settle(run_id, edit, stored, clashing)
        elif st.button("Save label and notes", key="annotate"):
            _save(run_id, edit)
        elif edit.changed:
            st.caption("Not saved yet.")
        elif outcome := st.session_state.pop(f"notes-saved-{run_id}", None):
            notice("good", outcome)


def _stored(run: Run) -> dict[str, str]:
    return {"label": run.label, "notes": run.notes}


def _current(run_id: str, stored: dict[str, str]) -> _Edit:
    state = st.session_state
    if settled := state.pop(f"notes-settled-{run_id}", None):
        return _Edit(settled, settled)
    if all(f"{name}-{run_id}" in state for name in (*_FIELDS, "notes-seen")):
        return _Edit(state[f"notes-seen-{run_id}"], {name: state[f"{name}-{run_id}"] for name in _FIELDS})
    return drafts.kept(f"notes-{run_id}") or _Edit(stored, stored)


def _settle(run_id: str, edit: _Edit, stored: dict[str, str], clashing: list[str]) -> None:
    theirs = (tag("div", faint(f"Stored {name}"), tag("div", stored[name], style="prose")) for name in clashing)
    notice(
        "caution", tag("b", "Not saved: this run was changed elsewhere while you typed. Your text is above."), *theirs
    )
    both = edit.typed | {"notes": both_notes(stored["notes"], edit.typed["notes"])}
    if "label" in clashing and stored["label"]:
        both["notes"] = both_notes(both["notes"], f"Earlier label: {stored['label']}")
    with st.container(horizontal=True):
        for label, texts in {"Keep both": both, "Keep mine": edit.typed, "Keep the stored text": stored}.items():
            # The key changes with the stored text, so that a press settles only the conflict that was shown.
            if st.button(label, key=f"notes-{label}-{hash(tuple(stored.values()))}"):
                _save(run_id, _Edit(stored, texts))


def _save(run_id: str, edit: _Edit) -> None:
    try:
        lab().runs.annotate(run_id, **edit.changed, seen=edit.seen)
    except Conflict:
        st.rerun()  # which shows it
    st.session_state[f"notes-settled-{run_id}"] = _stored(lab().runs.get(run_id))
    st.session_state[f"notes-saved-{run_id}"] = "Saved."
    st.rerun()  # the whole page, whose heading has the label
