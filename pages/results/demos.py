"""Demos: `/demos` lists them, `?demo=ID&step=N` plays one, and `?run=ID&run=ID` or `?copy=ID` makes one."""

import streamlit as st

from workbench.ui.demos import maker
from workbench.ui.demos.cards import show_demos
from workbench.ui.demos.player import play
from workbench.ui.shell.session import lab

if demo_id := st.query_params.get("demo"):
    play(demo_id)
elif copied := st.query_params.get("copy"):
    st.title("Make a demo", anchor=False)
    maker.make_from_copy(copied)
elif run_ids := st.query_params.get_all("run"):
    st.title("Make a demo", anchor=False)
    maker.make_from_runs(run_ids)
else:
    st.title("Demos", anchor=False)
    st.caption(
        "A demo walks through recorded runs, step by step. It needs no GPU, has a link, and exports as one file."
    )
    show_demos(lab().demos.all())
    if not lab().read_only:
        st.header("Make your own", anchor=False)
        maker.pick_runs()
