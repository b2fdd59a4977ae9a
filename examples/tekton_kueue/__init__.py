"""Kueue schedules Tekton PipelineRuns."""
