"""Users' files, to records, and those to replies (records.py) or prompts (prompt_files.py)."""
