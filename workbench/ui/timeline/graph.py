"""The picture of a graph. A click opens a fold, or finds a node in the timeline."""

from dataclasses import dataclass

import streamlit as st

from workbench.analysis.timeline import Pick, Timeline, jumps
from workbench.analysis.timeline.structure import Structure, dropped_rows, structure
from workbench.analysis.words import count
from workbench.charts.graph import CLICKED, structure_spec
from workbench.formats.rendering.markup import tag
from workbench.records.events import Graph
from workbench.ui.shell.markup import show
from workbench.ui.timeline.position import Position


@dataclass
class _Folds:
    opened: tuple[tuple[int, ...], ...] = ()  # the nodes of each, outermost first
    clicks: int = 0  # part of the chart's key, so that a second click on one box is news too

    def close(self) -> None:
        self.opened = self.opened[:-1]


def show_graph(timeline: Timeline, here: Position, run_id: str) -> None:
    graphs = {graph.number: graph for graph in timeline.recording.all(Graph)}
    if not graphs:
        return
    faulty = bool(timeline.accounting.launches.dropped)
    section = st.expander("Nodes and edges of the graph", faulty, key=f"graph-{run_id}", on_change="rerun")
    if not section.open:
        return
    with section:
        graph = _choose(timeline, graphs, timeline.view(here.place).graph, f"graph-{run_id}")
        _picture(timeline, here, graph, f"graph-{run_id}-{graph.number}")


def _choose(timeline: Timeline, graphs: dict[int, Graph], in_view: int, key: str) -> Graph:
    """It follows the timeline from one graph's replays to another's, and otherwise stays as the reader set it."""
    if len(graphs) == 1:
        (graph,) = graphs.values()
        show(tag("b", _title(timeline, graph)))
        return graph
    state, chosen = st.session_state, f"{key}-number"
    if in_view in graphs and (chosen not in state or state.get(f"{key}-followed") != in_view):
        state[chosen] = state[f"{key}-followed"] = in_view
    titles = {number: _title(timeline, graph) for number, graph in graphs.items()}
    return graphs[st.selectbox("Graph", graphs, 0, titles.__getitem__, chosen, label_visibility="collapsed", width=460)]


def _title(timeline: Timeline, graph: Graph) -> str:
    title = f"Graph {graph.number}: {count(len(graph.nodes), 'node')}, {count(len(graph.edges), 'edge')}"
    dropped = len(dropped_rows(timeline.accounting, graph.number))
    return title + f", {count(dropped, 'dropped launch', 'dropped launches')}" * bool(dropped)


def _picture(timeline: Timeline, here: Position, graph: Graph, key: str) -> None:
    folds: _Folds = st.session_state.setdefault(f"{key}-folds", _Folds())
    drawn = structure(timeline.recording, timeline.accounting, graph, folds.opened[-1] if folds.opened else ())
    with st.container(horizontal=True, vertical_alignment="center"):
        if folds.opened:
            st.button("Close this fold", icon=":material/unfold_less:", key=f"{key}-close", on_click=folds.close)
        st.caption(_hint(drawn))
    chart_key = f"{key}-{folds.clicks}"
    st.vega_lite_chart(
        spec=structure_spec(drawn),
        alt="Nodes and edges of the graph, and its dropped launches",
        key=chart_key,
        on_select=lambda: _clicked(timeline, here, graph, drawn, folds, chart_key),
        selection_mode=[CLICKED],
        width="stretch",
    )


def _hint(drawn: Structure) -> str:
    outside = f"{count(drawn.elsewhere, 'node')} outside this fold. " * bool(drawn.elsewhere)
    folded = "Click a thick box to unfold it. " * any(len(box.members) > 1 for box in drawn.boxes)
    return f"{outside}{folded}Click a node to select it in the timeline."


def _clicked(timeline: Timeline, here: Position, graph: Graph, drawn: Structure, folds: _Folds, key: str) -> None:
    index = (st.session_state[key]["selection"].get(CLICKED) or [{}])[0].get("box")
    boxes = drawn.boxes + drawn.dropped
    if index not in range(len(boxes)):
        return
    members = boxes[index].members
    folds.clicks += 1
    if index >= len(drawn.boxes):
        here.go(jumps.reveal(timeline, here.place, Pick("op", members[0])))
    elif len(members) > 1:
        folds.opened += (members,)
    else:
        here.go(jumps.to_node(timeline, here.place, graph.number, members[0] + 1))
