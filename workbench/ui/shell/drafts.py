"""What a browser has typed or ticked, and not saved, kept so that it outlasts a reload.

A reload starts a new session, and only the address survives it. So the server keeps each session's drafts under a
random key, and the address holds that key. It never holds the text, which may be long or secret.
"""

import secrets
from typing import Any

import streamlit as st

_PARAMETER = "draft"
_MOST_SESSIONS = 1000


@st.cache_resource(show_spinner=False)
def _shelf() -> dict[str, dict[str, Any]]:
    """The most recently changed last."""
    return {}


def _own() -> dict[str, Any]:
    """With copies of those that the address names, so that a duplicated tab does not write over its original's."""
    own: dict[str, Any] = st.session_state.setdefault("drafts", {})
    for name, draft in dict(_shelf().get(st.query_params.get(_PARAMETER, ""), {})).items():
        own.setdefault(name, draft)
    return own


def kept(name: str) -> Any:
    return _own().get(name)


def keep(name: str, draft: object | None) -> None:
    """None forgets it. A draft must not be changed in place afterwards."""
    own, shelf, linked = _own(), _shelf(), st.query_params.get(_PARAMETER, "")
    if own.get(name) == draft and (draft is None or shelf.get(linked, {}).get(name) == draft):
        return
    own[name] = draft
    key = st.session_state.setdefault("drafts-key", secrets.token_urlsafe(9))
    shelf.pop(key, None)
    shelf[key] = own
    for oldest in list(shelf)[:-_MOST_SESSIONS]:
        shelf.pop(oldest, None)
    if linked != key and (linked or draft is not None):
        st.query_params[_PARAMETER] = key


def remembered(key: str) -> dict[str, Any]:
    """Arguments for a widget whose value lasts for the session, so that a look at another page loses nothing."""
    return {"key": key, "persist_state": "session"}
