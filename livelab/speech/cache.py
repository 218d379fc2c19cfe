"""Results that variants and lanes share."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable


class SharedResults[T]:
    """Keeps the most recently used results. Threads that ask for one together compute it once."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._lock = threading.Lock()
        self._slots: OrderedDict[Hashable, tuple[threading.Lock, list[T]]] = OrderedDict()

    def get(self, key: Hashable, compute: Callable[..., T], *args: object) -> T:
        """Returns the result for `key`, from `compute(*args)` if need be. Failures are not kept."""
        with self._lock:
            computing, result = self._slots.setdefault(key, (threading.Lock(), []))
            self._slots.move_to_end(key)
            if len(self._slots) > self._size:
                self._slots.popitem(last=False)
        with computing:
            if not result:
                result.append(compute(*args))
            return result[0]

    def clear(self) -> None:
        """Forgets every result."""
        with self._lock:
            self._slots.clear()
