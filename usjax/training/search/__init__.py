"""Searching for settings, with each trial an ordinary run."""
