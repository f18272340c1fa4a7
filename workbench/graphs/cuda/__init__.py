"""Streams, pools and folded replay: all that knows a version of torch."""
