"""The figures and tables that are computed from experiment records."""
