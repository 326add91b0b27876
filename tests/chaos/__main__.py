"""`make chaos`. See docs/concepts/guarantees.md."""

import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, as_completed

import click

from tests.chaos.audit import shared_spark
from tests.chaos.run import run_seed
from tests.chaos.world import with_failpoints

_SPARK_COPIES_EVERY = 5


def _seeds(context, option, text):
    try:
        spans = [[int(end) for end in part.split("-", 1)] for part in text.split(",")]
    except ValueError:
        spans = []
    if not (seeds := [seed for span in spans for seed in range(span[0], span[-1] + 1)]):
        raise click.BadParameter("write seeds as 7, 1-50 or 3,9-12")
    return seeds


@click.command(context_settings={"show_default": True})
@click.option("--seeds", default="1-5", callback=_seeds, help="Such as 7, 1-50 or 3,9-12.")
@click.option("--seconds", default=120, type=click.IntRange(0), help="Of moves and faults, in each seed.")
@click.option("--jobs", default=1, type=click.IntRange(1), help="Seeds at once.")
@click.option("--patience", default=240, type=click.IntRange(1), help="Seconds until what must happen is overdue.")
@click.option("--without", type=click.Choice(["fsync", "fencing", "rising-ids"]), help="Remove a safeguard.")
@click.option("--timeline", is_flag=True, help="Also print the timelines of seeds that pass.")
def main(seeds, seconds, jobs, patience, without, timeline):
    """Runs moves and faults under checked traffic, and exits 1 if any seed fails."""
    verdicts = []
    with with_failpoints(without), shared_spark() as spark, ThreadPoolExecutor(jobs) as pool:
        runs = [pool.submit(run_seed, s, seconds, spark, s % _SPARK_COPIES_EVERY == 0, patience) for s in seeds]
        try:
            for run in as_completed(runs):
                verdicts.append(verdict := run.result())
                print(*(verdict.timeline if timeline and not verdict.problems else ()), verdict, sep="\n", flush=True)
        finally:
            pool.shutdown(cancel_futures=True)
    failed = sorted(each.seed for each in verdicts if each.problems)
    made = sum((each.moves for each in verdicts), Counter())
    print(f"Moves: {', '.join(f'{count} {kind}' for kind, count in made.most_common())}")
    print(f"Faults: {sum(each.faults for each in verdicts)}. Receipts: {sum(each.receipts for each in verdicts)}")
    print(f"{len(verdicts) - len(failed)} of {len(verdicts)} seeds passed" + (f". Failed: {failed}" if failed else ""))
    sys.exit(bool(failed))


main(prog_name="python -m tests.chaos")
