"""Shapes pod specs, for the webhook and for builds alike. Specs are plain JSON, so that no unknown field is lost."""
