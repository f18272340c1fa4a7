"""A profile by step: where its time goes, what a graph would gain, and what changed from another. docs/steps.md has
the method."""
