"""Convert every failure to read a file into an `InputError` that names the file."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from os import PathLike

from bearing.config.reading import READ_OPTIONS
from bearing.utils.errors import InputError

OPTIONAL_LIBRARIES = {"nptdms", "pyuff"}


class OptionError(InputError):
    """An error that names reading options, which are ``data.channel=`` in training and ``channel=`` elsewhere.

    The first argument is a template, in which ``{channel}`` stands for an option and ``{}`` for the next argument.
    """

    def format_message(self, option_prefix: str) -> str:
        template, *values = self.args
        return template.format(*values, **{name: f"{option_prefix}{name}=" for name in READ_OPTIONS})

    def __str__(self) -> str:
        return self.format_message("")


class FileError(InputError):
    """An error that names the file, or the array, that caused it."""

    def __init__(self, file: str | PathLike[str], problem: InputError | str) -> None:
        super().__init__(file, problem)
        self.file, self.problem = file, problem

    def __str__(self) -> str:
        return f"{self.file}: {self.problem}"


@contextmanager
def add_error_context(file: str | PathLike[str]) -> Iterator[None]:
    """Prefix `file` to every `InputError` that does not name a file yet."""
    try:
        yield
    except FileError:
        raise
    except InputError as error:
        raise FileError(file, error) from None


@contextmanager
def translate_read_errors(path: str | PathLike[str], format_name: str = "") -> Iterator[None]:
    """Convert system errors to `FileError`. With `format_name`, any other exception reports a damaged file."""
    with add_error_context(path):
        try:
            yield
        except InputError:
            raise
        except FileNotFoundError:
            raise InputError("there is no such file. Check the path.") from None
        except MemoryError:
            raise InputError("it does not fit in memory. Split it, or save it as WAV.") from None
        except ImportError as error:
            if error.name not in OPTIONAL_LIBRARIES:
                raise
            advice = f"Run `pip install {error.name}`, or install this package with its `formats` extra."
            raise InputError(f"{format_name} files need the {error.name} library. {advice}") from None
        except Exception as error:
            if isinstance(error, OSError) and (isinstance(error, PermissionError) or not format_name):
                raise InputError(f"it cannot be opened ({error.strerror}). Check the path and permissions.") from None
            if not format_name:
                raise
            # Parsers raise every type of exception on damaged files.
            detail = " ".join(str(error).split())[:160] or type(error).__name__
            raise InputError(f"this {format_name} file is damaged or truncated ({detail}). Export it again.") from None


@contextmanager
def prefix_option_names(prefix: str) -> Iterator[None]:
    """Add `prefix`, such as ``data.``, to the options that a `FileError` names."""
    try:
        yield
    except FileError as error:
        if isinstance(error.problem, OptionError):
            raise FileError(error.file, error.problem.format_message(prefix)) from None
        raise


def make_truncation_error(detail: str) -> InputError:
    """Create the error for a file that has less data than it declares."""
    return InputError(f"it is cut short (truncated): {detail}. Copy or export it again.")


def format_list(items: Sequence[str], max_count: int = 24) -> str:
    """Join the first `max_count` of `items` with commas, and count the remainder."""
    remainder = f" and {len(items) - max_count:,} more" if len(items) > max_count else ""
    return ", ".join(items[:max_count]) + remainder
