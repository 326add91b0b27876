"""Fuzzes a build of the kernels with libFuzzer, or replays a corpus on it. `make fuzz` has the commands.

Each file of a corpus is a pickled call. A finding's file can be given in place of the corpus, to run it again.
"""

import ctypes
import importlib.util
import os
import pickle
import random
import sys
from pathlib import Path

from tests.kernels.fuzzing import check, mutated, samples
from tests.kernels.mutator import Mutator
from tests.kernels.targets import TARGETS

SEEDS_FOR_EACH_KERNEL = 40
MAX_INPUT_BYTES = 32 * 1024
_HASH_BYTES = 8


def load(library):
    spec = importlib.util.spec_from_file_location("turnout.kernels.compiled", library)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module


def with_exact_bounds(kernel):
    """A `bytes` object has its hash before its content and a zero after it. This makes it a fault to read either."""
    process = ctypes.CDLL(None)
    poison, unpoison = process["__asan_poison_memory_region"], process["__asan_unpoison_memory_region"]
    poison.argtypes = unpoison.argtypes = [ctypes.c_void_p, ctypes.c_size_t]
    content_at = sys.getsizeof(b"") - 1

    def call(*arguments):
        contents = [(id(each) + content_at, len(each)) for each in arguments if type(each) is bytes and len(each) > 1]
        borders = [border for at, size in contents for border in ((at - _HASH_BYTES, _HASH_BYTES), (at + size, 1))]
        for border in borders:
            poison(*border)
        try:
            return kernel(*arguments)
        finally:
            for border in borders:
                unpoison(*border)

    return call


def fuzz(compiled, corpus, *flags):
    import atheris

    del os.environ["LD_PRELOAD"]  # The program that names the lines of a stack trace could not start with it.
    kernels = {kernel: with_exact_bounds(getattr(compiled, kernel)) for kernel in TARGETS}

    def run(data):
        if data:  # libFuzzer begins with an empty input of its own.
            kernel, arguments = pickle.loads(data)
            check(kernels[kernel], kernel, arguments)

    def change_bytes(data):
        return atheris.Mutate(data, len(data) + 64)

    def mutate(data, max_bytes, seed):
        kernel, arguments = pickle.loads(data)
        changed = pickle.dumps((kernel, mutated(kernel, arguments, Mutator(random.Random(seed), change_bytes))))
        return changed if len(changed) <= max_bytes else data

    if Path(corpus).is_dir():
        for kernel in TARGETS:
            for seed, arguments in enumerate(samples(kernel, SEEDS_FOR_EACH_KERNEL)):
                if len(data := pickle.dumps((kernel, arguments))) <= MAX_INPUT_BYTES:
                    Path(corpus, f"{kernel}-{seed}").write_bytes(data)
    # libFuzzer's own crossover would cut through the pickles.
    options = [f"-max_len={MAX_INPUT_BYTES}", "-cross_over=0", "-timeout=60", "-print_final_stats=1"]
    atheris.Setup([sys.argv[0], *options, *flags, corpus], run, custom_mutator=mutate)
    atheris.Fuzz()


def replay(compiled, corpus):
    for path in Path(corpus).iterdir():
        kernel, arguments = pickle.loads(path.read_bytes())
        check(getattr(compiled, kernel), kernel, arguments)


if __name__ == "__main__":
    command, library, *rest = sys.argv[1:]
    {"fuzz": fuzz, "replay": replay}[command](load(library), *rest)
