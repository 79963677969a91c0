"""B-mode cines of a beating ventricle, with its true motion."""
