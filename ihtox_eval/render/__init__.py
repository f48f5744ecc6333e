"""Tables, pages, plots and verdicts in words, for every command."""
