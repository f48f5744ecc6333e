"""`loops_hard`: ordinary requests just beyond a model's reach, drawn from a seed."""
