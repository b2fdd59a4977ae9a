"""The operator's reconcilers."""
