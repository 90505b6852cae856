"""Makes one call to local storage fail, before or after it takes effect."""

import threading

from chunkwell.storage.local import LocalStorage

CALLS = ["read", "read_ranges", "map", "write", "sync", "create", "replace", "list", "delete"]


class Crash(BaseException):
    pass


class Saboteur:
    """After a crash every later call fails too, so that no clean-up happens."""

    def __init__(self, monkeypatch):
        self.countdown, self.last, self.lock = None, None, threading.Lock()
        for name in CALLS:
            monkeypatch.setattr(LocalStorage, name, self.wrap(getattr(LocalStorage, name)))

    def arm(self, countdown, after, error):
        self.countdown, self.after, self.error = countdown, after, error

    def wrap(self, call):
        def sabotaged(*arguments, **options):
            with self.lock:
                if (left := self.countdown) is not None:
                    self.countdown -= 1
                    self.last = call.__name__ if left == 0 else self.last
            if left is None or left > 0 or (left < 0 and self.error is not Crash):
                return call(*arguments, **options)
            if left == 0 and self.after:
                try:
                    call(*arguments, **options)
                finally:
                    raise self.error("injected")
            raise self.error("injected")

        return sabotaged
