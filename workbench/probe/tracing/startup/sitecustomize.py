"""This folder is first on a watched command's PYTHONPATH, so each Python that it starts loads the agent.

That Python may be older than ours and lack our packages. The program's own sitecustomize still runs.
"""

import importlib.util
import os
import sys

_HERE = os.path.dirname(os.path.abspath(__file__))


def _load_agent() -> None:
    first_file = os.path.join(os.path.dirname(_HERE), "agent", "__init__.py")
    spec = importlib.util.spec_from_file_location("_workbench_agent", first_file)
    assert spec and spec.loader
    agent = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(agent)
    agent.follow_program()


def _load_the_programs_own() -> None:
    ours = sys.modules.pop("sitecustomize")
    try:
        importlib.import_module("sitecustomize")
    except ImportError as error:
        if error.name != "sitecustomize":
            raise
    finally:
        sys.modules.setdefault("sitecustomize", ours)


sys.path[:] = [folder for folder in sys.path if os.path.abspath(folder) != _HERE]
try:
    _load_agent()
except Exception as error:
    print("workbench: this Python is watched without its agent:", repr(error), file=sys.stderr)
_load_the_programs_own()
