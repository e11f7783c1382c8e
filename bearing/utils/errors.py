"""The exception that commands report to the user."""


class InputError(ValueError):
    """Invalid input. Commands print the message, with no traceback, and exit with status 2."""
