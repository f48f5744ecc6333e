"""What produces replies: a loaded model, or a server. No engine imports lm-eval."""
