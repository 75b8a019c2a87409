"""The papers' named data sets: their registry, readers and downloads."""
