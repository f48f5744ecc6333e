"""Free writing, scored by the untouched model."""
