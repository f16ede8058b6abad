"""The built-in kinds. They use the same public API as anyone else's."""
