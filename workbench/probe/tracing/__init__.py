"""Starts the collector, in this process or in a command's, adds what only Python knows, and reads the records."""
