"""Running a loaded transformers model: descaling, scoring, decoding, and hooks in `generate`."""
