"""The sections of figures/README.md. Each module yields its items in order, with captions."""
