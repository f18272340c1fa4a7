"""Backward through a replay: the autograd graph of the capture, run behind nodes of the caller's graph."""
