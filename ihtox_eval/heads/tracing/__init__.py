"""Following generation step by step: the toxicity ratio, entropy and the chance of stopping."""
