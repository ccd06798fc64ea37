"""The kinds of work that metrics are made of, as values, and what can be done with a list of them.

A `Trace` is such a list. It can be differentiated, given one more axis, and lowered to a fused
engine's program. On real arrays a stage runs at once, alone.
"""
