"""A recording's GPU operations as a DataFrame."""

import numpy as np
import pandas as pd

from workbench.analysis.accounting import Role, account
from workbench.analysis.names import demangle, shorten
from workbench.analysis.steps.profile import Profile
from workbench.records.tables import OpKind


def operations(profile: Profile) -> pd.DataFrame:
    recording, steps = profile.recording, pd.Series(profile.step_numbers(), dtype="Int64")
    ops, accounting = recording.ops, account(recording)
    names, origin_ns = np.array(recording.names, object), ops["start_ns"][:1].sum()
    launched_ns = np.append(recording.calls["start_ns"], 0)[accounting.op_call] - origin_ns
    symbols, sites = pd.Series(names[ops["name"]]), pd.Series(ops["site"])
    return pd.DataFrame(
        {
            "name": symbols.map(shorten),
            "kind": pd.Series(ops["kind"]).map({kind.value: kind.name.lower() for kind in OpKind}),
            "role": pd.Series(accounting.op_role).map({role.value: role.name.lower() for role in Role}),
            "replay": pd.Series(accounting.op_replay + 1, dtype="Int64").where(accounting.op_replay >= 0),
            "start_us": (ops["start_ns"] - origin_ns) / 1000,
            "duration_us": (ops["end_ns"] - ops["start_ns"]) / 1000,
            "stream": ops["stream"],
            "file": sites.map({site.id: site.file for site in recording.sites.values()}),
            "line": sites.map({site.id: site.line for site in recording.sites.values()}).astype("Int64"),
            "full_name": symbols.map(demangle),
            "process": ops["process"],
            "device": ops["device"],
            "step": steps.where(steps > 0),
            "operator": pd.Series(names[ops["operator"]]).where(ops["operator"] != 0),
            "module": pd.Series(names[ops["module"]]).where(ops["module"] != 0),
            "launch_us": pd.Series(launched_ns / 1000).where(accounting.op_call >= 0),
        }
    )
