"""Traces and bundles from elsewhere."""

import streamlit as st

from workbench.ui.exchange import files

st.title("Import", anchor=False)
st.markdown(
    "See where a profile's time goes, and any dropped launch or prologue in it. No GPU is needed. "
    "A profile holds no tensors, so wrong values cannot be found in one."
)
files.show_upload()
st.header("What can be opened", anchor=False)
files.show_sources()
