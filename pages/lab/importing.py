"""Traces and bundles from elsewhere."""

import streamlit as st

from workbench.ui.exchange import files

st.title("Import", anchor=False)
st.markdown("A profile that you already have gets the same timeline, launch accounting and findings. No GPU is needed.")
files.show_upload()
st.header("What can be opened", anchor=False)
files.show_sources()
