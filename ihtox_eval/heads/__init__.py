"""Induction heads: detecting them, head files, and tracing their effect during generation."""
