"""The interactive timeline, and the picture of the graph."""
