"""The node agent: finds the GPUs, keeps a store of caches, and gives them to pods as CSI volumes."""
