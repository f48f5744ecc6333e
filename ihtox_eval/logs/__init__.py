"""Reading models' replies from logs of many formats and shapes."""
