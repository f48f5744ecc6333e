"""What a fix costs: code answers, copying, and the perplexity of generated text."""
