"""Generates, renders and releases the project's own files."""
