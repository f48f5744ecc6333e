"""Attention heads: where they are in a model, which of them copy, and head files."""
