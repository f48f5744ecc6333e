"""The engines for weights in this process. They need torch, and drive a loaded `hf` model."""
