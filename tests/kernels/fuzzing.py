"""What `make fuzz` and the seeded run in the tests share. An input is a call: a kernel's name and its arguments."""

import contextlib
import random

from tests.kernels.samples import Samples
from tests.kernels.targets import TARGETS
from turnout.kernels import twins

ODDNESS = [0, 0.02, 0.1, 0.3]


def samples(kernel, count):
    """The same arguments on every run."""
    return [TARGETS[kernel].sample(Samples(random.Random(seed), ODDNESS[seed % len(ODDNESS)])) for seed in range(count)]


def mutated(kernel, arguments, mutator):
    target, chance = TARGETS[kernel], mutator.rng.random()
    if chance < 0.01:
        return target.sample(mutator.samples)
    if target.repairing and chance < 0.6:
        return target.repairing(mutator, *arguments)
    return mutator.value(arguments)


def check(compiled, kernel, arguments):
    """`compiled` must return what the twin returns. Where that says nothing, it may return anything or refuse."""
    if is_specified := TARGETS[kernel].is_specified(*arguments):
        result, expected = compiled(*arguments), getattr(twins, kernel)(*arguments)
        if result != expected:
            raise AssertionError(f"{kernel}{arguments!r}\nreturns {result!r}\nand its twin returns {expected!r}")
    else:
        with contextlib.suppress(ValueError, OverflowError):
            compiled(*arguments)
    return is_specified
