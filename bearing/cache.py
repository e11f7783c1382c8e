"""Show the cache's size, or clear it.

  bearing cache              print its directory and size
  bearing cache clear        delete signals and images, which are recomputed when needed
  bearing cache clear all    delete the downloaded recordings too

cache_dir=DIR names another cache. Only files that bearing can prove that it wrote are deleted.
"""

import sys
from collections.abc import Sequence

from bearing.config.overrides import split_arguments
from bearing.data.cache import ArrayCache
from bearing.datasets.cwru import list_downloaded_files
from bearing.utils.cli import run_command
from bearing.utils.console import print_message, print_table
from bearing.utils.errors import InputError
from bearing.utils.filesystem import get_cache_directory


def _run_cache_command(arguments: list[str]) -> None:
    positionals, overrides = split_arguments(arguments)
    if positionals not in ([], ["clear"], ["clear", "all"]) or overrides.keys() - {"cache_dir"}:
        raise InputError("This command takes `clear` or `clear all`, and cache_dir=DIR. See --help.")
    directory = get_cache_directory(overrides.get("cache_dir"))
    arrays, downloads = list(ArrayCache(directory).list_files()), list(list_downloaded_files(directory / "downloads"))
    if "clear" in positionals:
        for path in arrays + downloads if "all" in positionals else arrays:
            path.unlink(missing_ok=True)
    print_message(f"Cache: {directory}")
    contents = {"signals and images": arrays, "downloads": downloads}
    sizes = {name: sum(path.stat().st_size for path in paths if path.exists()) for name, paths in contents.items()}
    print_table(("content", "size"), [(name, f"{size / 1e6:.1f} MB") for name, size in sizes.items()])


def main(arguments: Sequence[str] | None = None) -> int:
    """Run ``bearing cache``, and return its exit status."""
    return run_command(_run_cache_command, str(__doc__), arguments)


if __name__ == "__main__":
    sys.exit(main())
