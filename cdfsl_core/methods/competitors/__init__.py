"""The papers' competitors. Each has the backbone, budget and test episodes of its family."""
