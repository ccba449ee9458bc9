"""A progress bar for terminals and notebooks."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

OnProgress = Callable[[int, int], None]


@contextmanager
def progress_bar(activity: str, shown: bool | None) -> Iterator[OnProgress]:
    """Gives a function of (done, total). With `shown` None, a bar appears after a second if somebody may be looking."""
    from tqdm import tqdm

    is_watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    is_hidden = not (is_watched if shown is None else shown)
    with tqdm(desc=activity, unit="", disable=is_hidden, delay=0 if shown else 1, leave=bool(shown)) as bar:

        def update(done: int, total: int) -> None:
            bar.total = total
            bar.update(done - bar.n)

        yield update
