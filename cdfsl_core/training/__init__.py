"""The training loop and its acceleration."""
