"""Scripts for maintainers. Without this file, the `scripts` package of easyfsl hides them."""
