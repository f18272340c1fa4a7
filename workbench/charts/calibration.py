"""Each method's error against the true length of a kernel."""

from collections.abc import Sequence

import altair as alt
import pandas as pd

from workbench.analysis.calibration import Calibrated
from workbench.records.config import METHODS

# Not the palette's colours, which mean eager, graph and fault.
_COLOURS = ("#0891b2", "#d946ef", "#84a516", "#b45309", "#6366f1", "#ec6f91", "#8b93a1")


def calibration_chart(rows: Sequence[Calibrated], errors_us: tuple[float, float]) -> alt.Chart:
    """`errors_us` is the range of the axis, so that charts side by side can share it."""
    data = pd.DataFrame(
        {"method": row.method, "spin_us": point.spin_us, "error_us": point.error_us, "read_us": point.timing.median_us}
        for row in rows
        for point in row.points
    )
    spins = sorted(set(data["spin_us"]))
    legend = alt.Legend(orient="bottom", title=None, columns=4)
    chart: alt.Chart = (
        alt.Chart(data, height=440)
        .mark_line(point=alt.OverlayMarkDef(size=60))
        .encode(
            x=alt.X(
                "spin_us:Q",
                scale=alt.Scale(type="symlog"),
                axis=alt.Axis(values=spins),
                title="True length of the kernel (µs)",
            ),
            y=alt.Y("error_us:Q", scale=alt.Scale(domain=errors_us, nice=True), title="Error of the reading (µs)"),
            color=alt.Color("method:N", scale=alt.Scale(domain=list(METHODS), range=list(_COLOURS)), legend=legend),
            tooltip=[
                alt.Tooltip("method:N", title="Method"),
                alt.Tooltip("spin_us:Q", title="True length (µs)"),
                alt.Tooltip("read_us:Q", title="Reading (µs)", format=".2f"),
            ],
        )
    )
    return chart
