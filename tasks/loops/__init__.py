"""Tasks that measure natural loops, on any backend."""
