"""Progress bars in terminals and in log files."""

import io

from cdfsl_core.utils.progress import tqdm


def run_bar(file, monkeypatch, seconds):
    """Advances a bar once per simulated second, and returns its output."""
    now = 0
    monkeypatch.setattr("tqdm.std.time", lambda: now)
    with tqdm(total=seconds, desc="training", file=file, leave=False) as bar:
        for _ in range(seconds):
            now += 1
            bar.set_postfix(loss=now)
            bar.update()
    return file.getvalue()


def test_a_log_file_gets_one_line_a_minute(monkeypatch):
    lines = run_bar(io.StringIO(), monkeypatch, 200).strip().splitlines()
    assert [line.rpartition("loss=")[2] for line in lines] == ["60]", "120]", "180]"]
    assert run_bar(io.StringIO(), monkeypatch, 59) == ""


def test_a_terminal_gets_every_update(monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    assert run_bar(Terminal(), monkeypatch, 200).count("\rtraining") >= 200
