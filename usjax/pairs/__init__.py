"""Forming the pairs that networks learn from: whole RF images, tiles of them, and patches of B-mode."""
