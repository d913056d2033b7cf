"""The demo's output: a full-screen dashboard on a terminal, or log lines on a pipe."""

import time
from collections import deque

from rich.console import Console, Group, RenderableType
from rich.table import Table
from rich.text import Text

from streamer.cli.demo.order_generator import WINDOW_SIZE
from streamer.cli.formatting import format_duration
from streamer.client.replica import ReplicaDelta
from streamer.model.format_v1 import Rule
from streamer.model.text import escape_unprintable

_HEADER_LINE_COUNT = 14


class TerminalView:
    def __init__(self, console: Console, url: str) -> None:
        self._console = console
        self._url = url
        self._start_time = time.monotonic()
        self._log_lines: deque[Text] = deque(maxlen=100)
        self._status_line = Text()
        self._rules: list[Rule] = []

    def render_header(self) -> Text:
        curl = f"curl {self._url}/v1/events"
        return Text.assemble(
            "The dashboard is at ",
            (f"{self._url}/", "bold underline"),
            "\n\nSend an order of your own, from another terminal:\n",
            (f"""  {curl} -d '{{"id":"mine","items":["tea","jam"]}}'""", "cyan"),
            "\nor enough of them to make a rule:\n",
            (
                f"  for n in $(seq 50); do {curl} \\\n"
                """    -d '{"id":'$n',"items":["tea","jam"]}'; done\n""",
                "cyan",
            ),
        )

    def print_line(self, line: str, style: str = "bold") -> None:
        elapsed = format_duration(time.monotonic() - self._start_time)
        text = Text.assemble((f"{elapsed}  ", "dim"), (line, style))
        self._log_lines.append(text)
        if not self._console.is_interactive:
            self._console.print(text, soft_wrap=True)

    def show_delta(self, delta: ReplicaDelta, rules: list[Rule]) -> None:
        for rule in delta.added:
            self.print_line(f"+ {escape_unprintable(rule)} added, lift {rule.lift:.1f}", "green")
        for rule in delta.removed:
            self.print_line(f"- {escape_unprintable(rule)} removed", "red")
        message = delta.message
        self._rules = sorted(rules, key=lambda rule: (-rule.count, str(rule)))
        self._status_line = Text(
            f"update {message.seq:,} · {message.baskets:,} baskets · {len(rules)} rules · "
            f"min_count {message.min_count} · Ctrl-C stops",
            "dim",
        )

    def render_dashboard(self) -> RenderableType:
        available_height = max(self._console.height - _HEADER_LINE_COUNT, 4)
        row_count = min(available_height // 2, 12)
        table = Table(box=None, pad_edge=False, header_style="bold underline")
        table.add_column("Most frequent rules", width=40, no_wrap=True)
        for name in ("baskets", "confidence", "lift"):
            table.add_column(name, justify="right")
        for rule in self._rules[:row_count]:
            measures = f"{rule.count:,}", f"{rule.confidence:.0%}", f"{rule.lift:.1f}"
            table.add_row(Text(escape_unprintable(rule)), *measures)
        for _ in range(row_count - table.row_count):
            table.add_row()
        return Group(
            Text(
                f"streamer: live rules from a simulated shop's last {WINDOW_SIZE:,} orders", "bold"
            ),
            self._status_line,
            "",
            self.render_header(),
            table,
            "",
            *list(self._log_lines)[row_count - available_height - 1 :],
        )
