"""`make simulate`: plays seeds, and shrinks the first that fails."""

import multiprocessing
import os
import sys
import time

import click

from tests.simulation.removals import SAFEGUARDS, without
from tests.simulation.script import generate
from tests.simulation.shrink import shrink


def _archive_work(world):
    backups = world.model.backups
    return {
        "ledgers offloaded": len(world.model.offloaded),
        "backups": sum(
            bool(each.manifest and each.began_at < world.faults_stopped_at) for each in backups.all.values()
        ),
        "logs restored": len(backups.restored),
    }


def _play(script):
    started_s = time.process_time()
    world = script.play().world
    if world.failure:
        outcome = "FAILED, " + str(world.failure).strip().splitlines()[-1]
    else:
        confirmed = sum(message.is_confirmed for message in world.model.messages)
        outcome = f"ok, {len(script.steps)} steps, {confirmed} messages, {world.model.deletions} deletions"
        outcome += "".join(f", {count} {what}" for what, count in _archive_work(world).items() if count)
    line = f"seed {script.seed}: {outcome}, {world.loop.now:.0f} s simulated, trace {world.trace_hash}"
    return line, world.failure and world.failure.promise, time.process_time() - started_s


def _numbers(context, option, text):
    try:
        spans = (
            [[int(end) for end in part.split("-", 1)] for part in text.split(",") if part] if text is not None else None
        )
    except ValueError:
        raise click.BadParameter("write numbers and ranges, as in 1-20,35") from None
    return spans and [number for span in spans for number in range(span[0], span[-1] + 1)]


@click.command()
@click.option("--seeds", default="1-100", callback=_numbers, help="The seeds to play, as in 1-20,35.")
@click.option("--steps", callback=_numbers, help="Plays only these steps of each seed.")
@click.option("--timeline", is_flag=True, help="Prints every command and fault, and the brokers' logs.")
@click.option("--shrink/--no-shrink", "shrinks", default=True, help="Whether the first failing seed is shrunk.")
@click.option("--without", "removed", type=click.Choice(list(SAFEGUARDS)), help="Takes a safeguard out of the brokers.")
@click.option("--exit-first", is_flag=True, help="Stops at the first seed that fails.")
@click.option("--jobs", type=click.IntRange(1), default=os.cpu_count(), help="Seeds that are played at once.")
@click.pass_context
def main(context, seeds, steps, timeline, shrinks, removed, exit_first, jobs):
    context.with_resource(without(removed))
    if not seeds:
        raise click.UsageError("--seeds names no seed")
    scripts = [generate(seed) if steps is None else generate(seed).keeping(steps) for seed in seeds]
    failed, costs_s = [], []
    with multiprocessing.get_context("fork").Pool(jobs, maxtasksperchild=20) as pool:
        for script, (line, promise, cost_s) in zip(scripts, pool.imap(_play, scripts), strict=True):
            if timeline:
                print(script.topology, *script.workloads, *script.play(shows_logs=True).world.timeline, sep="\n")
            print(line, flush=True)
            failed += [(script, promise)] if promise else []
            costs_s.append(cost_s)
            if failed and exit_first:
                break
    print(
        f"{len(failed)} of {len(costs_s)} seeds failed. "
        f"CPU seconds a seed: {sum(costs_s) / len(costs_s):.2f} on average, {max(costs_s):.2f} at most",
        file=sys.stderr,
    )
    if failed and shrinks and not timeline:
        short = shrink(*failed[0])
        numbers = ",".join(str(step.number) for step in short.steps)
        print(f"\nSeed {short.seed}, shrunk:", short.topology, *short.play().world.timeline, sep="\n")
        again = f"--seeds {short.seed} --steps={numbers} --timeline" + (f" --without {removed}" if removed else "")
        print(f'\nTo see it again: make simulate ARGS="{again}"')
    sys.exit(bool(failed))


if __name__ == "__main__":
    main()
