"""The registry of experiments, their runner, their records and the claims they test."""
