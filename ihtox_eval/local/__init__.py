"""Forward passes without padding, shared by head detection, scoring and decoding."""
