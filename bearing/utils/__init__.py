"""File system, console and process utilities."""
