"""Checks and times peftrun on a GPU machine with no network. docs/gpu-kit.md describes it."""
