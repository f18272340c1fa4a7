"""Tags, regions and memory effects. Pure: it needs no torch."""
