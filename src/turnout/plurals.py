"""Numbers with their nouns, for messages."""

import re


def counted(count: int, noun: str) -> str:
    """Such as "1 entry" or "1,024 entries". The noun's last word must have a regular plural."""
    return f"{count:,} {noun if count == 1 else re.sub('(?<=[^aeiou])y$', 'ie', noun) + 's'}"


def portion(part: int, whole: int, noun: str) -> str:
    """Such as "0 of 1 topic" or "2 of 3 topics"."""
    return f"{part:,} of {counted(whole, noun)}"
