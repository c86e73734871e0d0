"""Progress bars for work that comes in stages. They show only on a terminal."""

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TaskID, TimeRemainingColumn


class ProgressBars:
    def __init__(self) -> None:
        console = Console(stderr=True)
        columns = ("{task.description}", BarColumn(), MofNCompleteColumn(), TimeRemainingColumn())
        self._bars = Progress(
            *columns, console=console, transient=True, disable=not console.is_terminal
        )
        self._stages: dict[str, TaskID] = {}

    def report(self, stage: str, done: int, total: int) -> None:
        self._bars.start()
        if stage not in self._stages:
            self._stages[stage] = self._bars.add_task(stage)
        self._bars.update(self._stages[stage], completed=done, total=total)

    def announce(self, text: str) -> None:
        """Print a line, and free the terminal for a download's own bar until the next report."""
        self._bars.stop()
        self._bars.console.out(text, highlight=False)

    def close(self) -> None:
        self._bars.stop()
