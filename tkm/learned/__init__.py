"""The image of all that a cache has learned. The hub writes it, and agents and the CLI read it.

`image.py` has its format, `layers.py` packs and merges its layers, and `choice.py` picks one workload's part of it.
"""
