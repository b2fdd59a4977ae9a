"""Injects faults and random changes, in front of the real servers."""
