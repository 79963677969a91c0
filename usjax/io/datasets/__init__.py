"""Stored datasets: their manifest, their shards, and the folders that they lie in."""
