"""Helpers that every layer may use. None of them is public."""
