"""Few-shot methods, one file each, and their registry."""

from cdfsl_core.methods.base import Method, MethodContext
from cdfsl_core.methods.registry import METHODS, get_method, register_method

__all__ = ["METHODS", "Method", "MethodContext", "get_method", "register_method"]
