"""An event loop whose clock jumps to the next timer, so that minutes of timeouts run in milliseconds."""

import asyncio
import selectors


class _VirtualSelector(selectors.DefaultSelector):
    def __init__(self):
        super().__init__()
        self.now = 0.0

    def select(self, timeout=None):
        assert timeout is not None, "deadlock: every task is waiting, and no timer is scheduled"
        self.now += max(timeout, 1e-6)  # a deadline that is due within the clock's resolution must pass
        return []


class VirtualTimeLoop(asyncio.SelectorEventLoop):
    """For coroutines that use no thread and no socket."""

    def __init__(self):
        self._virtual_selector = _VirtualSelector()
        super().__init__(self._virtual_selector)

    def time(self):
        return self._virtual_selector.now


def run_in_virtual_time(coroutine, timeout_seconds=3600):
    return asyncio.run(asyncio.wait_for(coroutine, timeout_seconds), loop_factory=VirtualTimeLoop)
