"""Posts simulated orders to the service, and displays only what a subscriber receives."""

import time
from contextlib import nullcontext
from itertools import count
from queue import SimpleQueue

from rich.console import Console
from rich.live import Live

from streamer.cli.demo.order_generator import ORDERS_PER_SEASON, WINDOW_SIZE, OrderGenerator
from streamer.cli.demo.terminal_view import TerminalView
from streamer.client.event_uploader import EventUploader
from streamer.client.http_client import HttpClient
from streamer.client.replica import ReplicaDelta
from streamer.client.subscription import subscribe
from streamer.settings.client_settings import ClientSettings

MINING_SETTINGS = {
    "window": WINDOW_SIZE,
    "min_support": 0.025,
    "min_lift": 2,
    "prune_insignificant": True,
    "tolerance": 0,
}
_TICK_SECONDS = 0.1
_ORDERS_PER_TICK = 20


def run_demo(url: str, duration_seconds: float) -> None:
    console = Console(highlight=False)
    view = TerminalView(console, url)
    generator = OrderGenerator(seed=1)
    deltas: SimpleQueue[ReplicaDelta] = SimpleQueue()
    live = Live(console=console, screen=True, auto_refresh=False)
    if not console.is_interactive:
        console.print(view.render_header(), soft_wrap=True)
    with (
        HttpClient(ClientSettings(url=url)) as client,
        subscribe(url, on_change=deltas.put) as subscription,
        live if console.is_interactive else nullcontext(),
    ):
        uploader = EventUploader(client, retry_timeout_seconds=2)
        view.print_line("The shop opens.")
        uploader.send_events(generator.generate_initial_window())
        deadline = time.monotonic() + duration_seconds
        for tick in count():
            time.sleep(_TICK_SECONDS)
            while not deltas.empty():
                view.show_delta(deltas.get(), subscription.rules())
            if time.monotonic() > deadline:
                return
            if tick % (ORDERS_PER_SEASON // _ORDERS_PER_TICK) == 0:
                announcement, refunds = generator.advance_season()
                view.print_line(announcement)
                if refunds:
                    uploader.send_events(refunds)
            uploader.send_events(generator.generate_orders(_ORDERS_PER_TICK))
            if live.is_started:
                live.update(view.render_dashboard(), refresh=True)
