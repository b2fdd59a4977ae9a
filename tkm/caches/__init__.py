"""Compile caches on disk: how to recognise, read, slim and relocate each kind. Nothing in one is ever run."""
