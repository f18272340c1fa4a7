"""Setting a run up and starting it."""
