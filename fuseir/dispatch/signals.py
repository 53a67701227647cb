"""Carries an exception from a signal handler through the compiler, which would take it for the program's or its own."""

from __future__ import annotations

import functools
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

_NUMBERS = tuple(map(int, signal.valid_signals()))


class _Interrupt(BaseException):
    """Nothing in the compiler catches it."""


@contextmanager
def passing_on_signals() -> Iterator[None]:
    raised: list[BaseException] = []

    def handle(handler: Callable[..., Any], *args: Any) -> None:
        try:
            handler(*args)
        except BaseException as error:
            raised.append(error)  # kept, since Python drops whatever is raised inside a finalizer
            raise _Interrupt from None

    is_main = threading.current_thread() is threading.main_thread()
    handlers = {
        number: handler
        for number in (_NUMBERS if is_main else ())
        if callable(handler := signal.getsignal(number)) and handler is not signal.default_int_handler
    }
    wrappers = {number: functools.partial(handle, handler) for number, handler in handlers.items()}
    try:
        try:
            for number, wrapper in wrappers.items():
                signal.signal(number, wrapper)
            yield
        finally:
            for number, wrapper in wrappers.items():
                if signal.getsignal(number) is wrapper:
                    signal.signal(number, handlers[number])
    except BaseException:
        if not raised:
            raise
    if raised:
        raise raised[0]
