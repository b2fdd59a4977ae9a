"""Starts real servers and TKM's own daemons, and talks to them."""
