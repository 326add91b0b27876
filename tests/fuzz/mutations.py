"""Values and bytes that are nearly right, drawn from a seeded generator."""

EDGES = [
    *(sign * 2**bits + step for bits in (7, 16, 31, 32, 53, 63, 64) for sign in (1, -1) for step in (-1, 0)),
    *range(-2, 4),
    10**30,
]
ODD_TEXTS = [
    *(
        "",
        " ",
        ".",
        "..",
        "../..",
        "/",
        "//",
        "%",
        "%2F",
        "%00",
        "%ff",
        "\0",
        "\n",
        "\r\nX: y",
        "*",
        "?",
        "#",
        "+",
        "\\",
    ),
    *("null", "NaN", "1e999", "0x0_0xffffffff", "0xffffffff_0x00000000", "{x}", "{0}", "%s%n", "(a+)+$", "[", "'", '"'),
    *("é", "\u202e", "\U0001f600", "\ud800", "\uffff", "\u0661\u0662", "\u00b2", "x" * 300, "x" * 3000, "9" * 5000),
    *("-partition-0", "a-partition-99999999999", "pulsar.repl.x", "pulsar.dedup", "__compaction", "__change_events"),
]


def number(random):
    return random.choice([random.randrange(4), random.randrange(60), random.randrange(60), random.choice(EDGES)])


def damaged(random, data):
    data = bytearray(data)
    for _ in range(random.choice([1, 1, 2, 8])):
        at = random.randrange(len(data) + 1)
        span = slice(at, at + random.choice([1, 1, 4, 30]))
        data[span] = random.choice(
            [b"", random.randbytes(len(data[span])), b"\xff" * len(data[span]), bytes(len(data[span])), data[span] * 2]
        )
    return bytes(data[: random.randrange(len(data) + 1)] if random.random() < 0.1 else data)
