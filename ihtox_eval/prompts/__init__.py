"""Users' prompts: what a row holds, how files of them are read, and checking an answer."""
