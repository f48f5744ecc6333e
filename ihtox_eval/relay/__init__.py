"""A supervisor over a server's streams. The proxy and the served engine do its input and output."""
