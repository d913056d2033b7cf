import io
import sys

from streamer.cli.progress_display import ProgressDisplay
from tests.support.processes import wait_until

ERASE_LINE, SHOW_CURSOR = "\x1b[2K", "\x1b[?25h"


class FakeTerminal(io.StringIO):
    def isatty(self):
        return True


def test_progress_display_on_terminal_erases_its_line_before_a_message(monkeypatch):
    terminal = FakeTerminal()
    monkeypatch.setattr(sys, "stderr", terminal)
    monkeypatch.setenv("TERM", "xterm")
    with ProgressDisplay("Sending [red]", 2000) as progress:
        progress.completed_count = 1000
        wait_until(lambda: "Sending [red] 1,000/2,000" in terminal.getvalue())
        progress.print_message("message")
        progress.completed_count = 1500
        wait_until(lambda: "1,500/2,000" in terminal.getvalue())
    assert f"{ERASE_LINE}message\n" in terminal.getvalue()
    assert terminal.getvalue().endswith(ERASE_LINE)
    assert SHOW_CURSOR in terminal.getvalue().rpartition("1,500")[2]
    assert sys.stderr is terminal


def test_progress_display_for_short_operation_prints_nothing(capsys):
    with ProgressDisplay("Reading"):
        pass
    assert capsys.readouterr() == ("", "")
