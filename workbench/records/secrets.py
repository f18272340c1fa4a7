"""What counts as a secret, and those that this process knows. `records.masking` takes them out of what is kept."""

import functools
import os
import re
from urllib.parse import parse_qsl, unquote

MASK = "***"
_SHORTEST = 6  # masking a shorter one wherever it occurs would garble the text, and so give the secret away
_URL_VARIABLES = ("WORKBENCH_STORE", "WORKBENCH_RAY")
_URL_PASSWORD = re.compile(r"://[^:/\s]*:(.+)@", re.S)
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_ENDINGS = ("password", "passwd", "passphrase", "secret", "credential", "credentials", "authorization")
_KEY_KINDS = re.compile(
    r"api|access|secret|private|auth|licen[cs]e|signing|encryption|ssh|account|subscription|client|service"
    r"|wandb|openai|anthropic|hf|aws|azure|ngc|kaggle"
)
# In this field a token is more often a piece of text than a credential.
_TOKEN_KINDS = re.compile(
    r"pad|padding|[bes]os|eo[dt]|unk|sep|cls|mask|stop|start|end|first|last|next|prev|new|per|max|min|num|n|special|blank"
    r"|image|audio|video|class|input|output|prompt|draft|target|current|single|one|placeholder|to|by"
)
_SWITCHES = ("use", "no", "with", "without", "ask", "show", "print", "require", "has", "is")
_NO_VALUES = ("", MASK, "true", "false", "none", "null", "yes", "no", "on", "off")
_remembered: set[str] = set()


@functools.lru_cache(maxsize=4096)
def is_secret_name(name: str) -> bool:
    """By its last word: `hf_token`, `--api-key` and `PGPASSWORD`, but not `max_tokens`, `eos_token` or `sort_key`."""
    *before, last = [word.lower() for word in _WORD.findall(name)] or [""]
    if last.endswith(_ENDINGS):
        return True
    if last in ("pass", "pwd"):  # as in DB_PASS, and not forward_pass or the shell's PWD
        return bool(before) and before[-1] in ("db", "mysql", "redis", "smtp", "proxy", "user", "admin")
    for ending in ("token", "key", "pat"):
        if last.endswith(ending):
            kind = last.removesuffix(ending) or "".join(before[-1:])
            if ending == "token":
                return not _TOKEN_KINDS.fullmatch(kind)
            return bool(_KEY_KINDS.fullmatch(kind)) if ending == "key" else kind in ("github", "gh", "gitlab")
    return False


def is_secret(name: str, value: object) -> bool:
    """A switch is none, and nor is a token's number."""
    text = str(value).lower()
    if text in _NO_VALUES or not is_secret_name(name):
        return False
    return not (name.lower().endswith("token") and re.fullmatch(r"-?\d{1,7}", text))


def is_switch(option: str) -> bool:
    """As `--use-auth-token` is: the word after it is not its value."""
    return re.split("[-_]", option.lstrip("-").lower())[0] in _SWITCHES


def remember(secret: str) -> None:
    _remembered.add(secret)


def remember_url(url: str) -> None:
    _remembered.update(_in_url(url))


def known() -> list[str]:
    """Longest first, since one may contain another."""
    found = set(_remembered)
    for name, value in os.environ.copy().items():
        if name in _URL_VARIABLES:
            found |= _in_url(value)
        elif _is_secret_variable(name, value):
            found.add(value)
    return sorted(filter(None, found), key=len, reverse=True)


def hide(text: str, secrets: list[str] | None = None) -> str:
    """Without the `secrets`, which are by default those known now."""
    for secret in known() if secrets is None else secrets:
        if len(secret) >= _SHORTEST:
            text = text.replace(secret, MASK)
        else:
            text = text.replace(f":{secret}@", f":{MASK}@").replace(f"password={secret}", f"password={MASK}")
    return text


def _is_secret_variable(name: str, value: str) -> bool:
    """Among variables, any long `…_KEY` is one. A file's path, as in GOOGLE_APPLICATION_CREDENTIALS, is not."""
    named = is_secret(name, value) or (name.endswith("_KEY") and len(value) >= 16)
    return named and not (os.path.isabs(value) and os.path.exists(value))


def _in_url(url: str) -> set[str]:
    written = _URL_PASSWORD.findall(url) + re.findall(r"password=([^&]+)", url)
    decoded = [value for key, value in parse_qsl(url.partition("?")[2]) if key.endswith("password")]
    return {*written, *map(unquote, written), *decoded}
