"""TFDS builders. Importing a builder's module registers it."""
