"""Matplotlib figures of arrays and records. Nothing here trains or loads a model.

A `plot_*` function returns a new `Figure` of data, and a `draw_*` function returns a diagram.
An `add_*` function draws onto the axes, figure or canvas that it is given.
"""
