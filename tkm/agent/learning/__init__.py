"""The agent's part in learning. An entry passes through these modules in order:

1. `collector.py` copies what a container compiled out of its tree, and checks the copy.
2. `teaching.py` holds the copy until the container has run well, and `spool.py` then keeps it on the node's disk.
3. `hub_sync.py` offers and uploads it to the hub, and prefetches the segments that the hub publishes.
4. `receiving.py`, for each container that `identity.py` says it suits, copies it into that container's volume.
5. `delivering.py` decides when the container may see it.
"""
