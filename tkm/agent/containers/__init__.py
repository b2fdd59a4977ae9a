"""Follows each container that has a cache: what it runs, when it starts, and whether it runs well.

`tracker.py` keeps a `container.py` for each, which directs what the container gets and teaches.
"""
