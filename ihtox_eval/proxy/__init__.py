"""`ihtox guard`: the guard as an OpenAI-compatible server in front of another."""
