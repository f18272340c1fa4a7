"""Finding runs, and setting them side by side."""
