"""Replay against eager, inside an unchanged program.

It runs in the program's own Python, so it needs torch and `graphs.state`, and none of our other dependencies.
"""
