"""Progress bars for terminals, notebooks and log files."""

import sys
from typing import Any

from tqdm import std

LOG_INTERVAL_SECONDS = 60


def is_notebook() -> bool:
    """Whether this process is a Jupyter kernel."""
    return "IPython" in sys.modules and hasattr(sys.modules["IPython"].get_ipython(), "kernel")


class tqdm(std.tqdm):
    """A progress bar, with `tqdm.tqdm`'s arguments, that adapts to its output.

    In a notebook it is a line of text that is cleared at the end. (tqdm's own widget stays in the
    saved file, and shows as an error when that is reopened.) In a file or a pipe it writes one line
    every `LOG_INTERVAL_SECONDS`, so a shorter task writes nothing.
    """

    display_handle: Any = None
    last_logged_seconds = 0.0

    def display(self, msg: str | None = None, pos: int | None = None) -> Any:
        """Shows `msg`, or the bar if it is None, at the terminal row offset `pos`."""
        if is_notebook():
            return self.display_in_notebook(str(self) if msg is None else msg)
        if self.fp.isatty():
            return super().display(msg, pos)
        elapsed = self.format_dict["elapsed"]
        if msg is None and elapsed - self.last_logged_seconds >= LOG_INTERVAL_SECONDS:
            self.last_logged_seconds = elapsed
            print(self, file=self.fp, flush=True)

    def display_in_notebook(self, text: str) -> None:
        """Replaces the bar's output in the current cell with `text`."""
        from IPython.display import display

        bundle = {"text/plain": text} if text else {}
        if self.display_handle is None:
            self.display_handle = display(bundle, raw=True, display_id=True)
        else:
            self.display_handle.update(bundle, raw=True)
