"""Recursion that uses no call stack, for schemas that nest deeper than Python allows."""

from collections.abc import Generator
from typing import Any, TypeVar

T = TypeVar("T")
Steps = Generator["Steps[Any]", Any, T]
"""A recursive function, written as a generator. It yields each call that it makes, and is sent that call's result."""


def run(steps: Steps[T]) -> T:
    """An exception ends all the calls at once: none of them can catch what a call of its own raises."""
    stack: list[Steps[Any]] = [steps]
    result: Any = None
    while stack:
        try:
            stack.append(stack[-1].send(result))
            result = None
        except StopIteration as returned:
            stack.pop()
            result = returned.value
    outcome: T = result
    return outcome
