"""A prompt, and checking an answer against it. Files of prompts are read in logs/."""
