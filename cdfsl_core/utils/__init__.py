"""Devices, process groups, progress bars and file storage."""
