"""Runs `async def` tests and fixtures. Each test has one event loop, which its fixtures share."""

import asyncio
import inspect
import signal

import pytest
import uvloop

from tests.jvm import spark_classes

# A shell starts a background job with SIGINT ignored. Children would inherit that, and never answer a test's Ctrl-C.
signal.signal(signal.SIGINT, signal.default_int_handler)
spark_classes.use_if_built()


@pytest.fixture
def loop_runner():
    with asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner:
        yield runner


def pytest_collection_modifyitems(items):
    for item in items:
        if inspect.iscoroutinefunction(getattr(item, "function", None)) and "loop_runner" not in item.fixturenames:
            item.fixturenames.insert(0, "loop_runner")


@pytest.hookimpl(wrapper=True)
def pytest_pyfunc_call(pyfuncitem):
    test = pyfuncitem.obj
    if inspect.iscoroutinefunction(test):
        pyfuncitem.obj = lambda **arguments: pyfuncitem.funcargs["loop_runner"].run(test(**arguments))
    try:
        return (yield)
    finally:
        pyfuncitem.obj = test


@pytest.hookimpl(wrapper=True)
def pytest_fixture_setup(fixturedef, request):
    fixture = fixturedef.func

    def returning(**arguments):
        return request.getfixturevalue("loop_runner").run(fixture(**arguments))

    def yielding(**arguments):
        runner, steps = request.getfixturevalue("loop_runner"), fixture(**arguments)

        async def step():
            return await anext(steps, None)

        yield runner.run(step())
        runner.run(step())

    if inspect.iscoroutinefunction(fixture):
        fixturedef.func = returning
    elif inspect.isasyncgenfunction(fixture):
        fixturedef.func = yielding
    try:
        return (yield)
    finally:
        fixturedef.func = fixture
