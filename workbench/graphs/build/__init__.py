"""Warm-up, capture and the first verification."""
