"""Colours, each with one meaning everywhere. All are mid-tones, which read on light and dark backgrounds alike."""

from workbench.analysis.timeline import Paint

EAGER = "#3b82f6"
GRAPH = "#10a37f"
CAPTURED = "#9b6ef3"
CAUTION = "#e8930c"
FAULT = "#ef4444"
NEUTRAL = "#8b93a1"
INK = "currentColor"  # the page's own text colour, whatever its theme
# A canvas draws INK as black. These suit a light and a dark page, and still read if the theme changes under them.
CANVAS_INKS = "#535b69", "#aab1bd"

CALLS = {"eager": EAGER, "graph": GRAPH}
PAINTS = {
    Paint.EAGER: EAGER,
    Paint.CAPTURED: CAPTURED,
    Paint.IN_GRAPH: GRAPH,
    Paint.PROLOGUE: CAUTION,
    Paint.DROPPED: FAULT,
    Paint.MISSING: FAULT,
    Paint.OTHER: NEUTRAL,
}
