"""Checks and times peftrun on a GPU machine with no network. docs/testing.md describes it."""
