"""The hub: the one writer of what caches learn. It checks the agents' layers, merges them, and serves them.

It runs apart from the operator and unprivileged, because it parses what tenants' pods wrote. It never unpickles or
executes any of it. `server.py` takes the agents' requests, `store.py` keeps one cache's segments, and `publisher.py`
commits them after the merges that `compaction.py` plans, to one of the two `places.py`.
"""
