"""A progress bar for terminals and notebooks."""

import contextlib
from collections.abc import Callable, Iterator

Progress = Callable[[str, int, int], None]


@contextlib.contextmanager
def shown(progress: Progress | bool | None, keep: bool = True) -> Iterator[Progress | None]:
    """Yield the caller's callback, or for True one that draws a bar."""
    if progress is not True:
        yield progress or None
        return
    from rich import console
    from rich import progress as bars

    columns = (*bars.Progress.get_default_columns(), bars.MofNCompleteColumn())
    with bars.Progress(*columns, console=console.Console(stderr=True), transient=not keep) as display:
        rows: dict[str, bars.TaskID] = {}

        def update(stage: str, done: int, total: int) -> None:
            if stage not in rows:
                rows[stage] = display.add_task(stage)
            (display.update if done else display.reset)(rows[stage], completed=done, total=total)

        yield update
