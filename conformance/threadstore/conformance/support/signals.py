"""Turns termination signals into `KeyboardInterrupt`, so that a run can delete its threads first."""

import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from types import FrameType

TERMINATION_SIGNALS = [signal.Signals[name] for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]

SignalHandler = Callable[[int, FrameType | None], None]


def make_interrupt_handler() -> SignalHandler:
    """Return a handler that raises `KeyboardInterrupt` once, because `timeout` and shells signal twice."""
    has_raised = False

    def handle_signal(signal_number: int, frame: FrameType | None) -> None:
        nonlocal has_raised
        if not has_raised:
            has_raised = True
            raise KeyboardInterrupt(f"received {signal.Signals(signal_number).name}")

    return handle_signal


def install_handler(signal_numbers: Iterable[int], handler: SignalHandler) -> None:
    """Install `handler` for each signal that is not ignored, as SIGHUP is under `nohup`."""
    for signal_number in signal_numbers:
        if signal.getsignal(signal_number) is not signal.SIG_IGN:
            signal.signal(signal_number, handler)


@contextmanager
def trap_termination_signals() -> Iterator[None]:
    """Within the block, raise `KeyboardInterrupt` for a termination signal that has no other handler."""
    is_main_thread = threading.current_thread() is threading.main_thread()
    unhandled_signals = [
        number for number in TERMINATION_SIGNALS if signal.getsignal(number) is signal.SIG_DFL
    ]
    trapped_signals = unhandled_signals if is_main_thread else []
    install_handler(trapped_signals, make_interrupt_handler())
    try:
        yield
    finally:
        for signal_number in trapped_signals:
            signal.signal(signal_number, signal.SIG_DFL)
