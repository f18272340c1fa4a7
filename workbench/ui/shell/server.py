"""What happens when the server starts and stops."""

import contextlib
import threading
import webbrowser
from collections.abc import AsyncIterator

import streamlit as st


@contextlib.asynccontextmanager
async def lifespan(_: object) -> AsyncIterator[None]:
    # Streamlit opens no browser for an `st.App`. Opening one can block until it is closed, hence the thread.
    if not st.get_option("server.headless"):
        url = f"http://{st.get_option('browser.serverAddress')}:{st.get_option('server.port')}"
        threading.Thread(target=webbrowser.open, args=(url,), daemon=True).start()
    yield
    st.cache_resource.clear()  # closes the Lab, so that its runs end as cancelled and keep what they had
