"""`namespaces`, but for the policy verbs."""

from typing import Final

import click

from turnout.cli import flag_types
from turnout.cli.verb_flags import A_BUNDLE, NAMESPACE, TENANT, option, required, switch
from turnout.cli.verbs import Args, Verb, on_namespace
from turnout.client.admin import AdminClient
from turnout.config.settings import MAX_BUNDLES

_PATH: Final = "/namespaces/{namespace}"
_IN_BUNDLE: Final = option("-b --bundle", flag_types.BUNDLE, f"Only in this bundle, such as {A_BUNDLE}.")


def _namespace_or_bundle(args: Args) -> str:
    return f"{_PATH}/{{bundle}}" if args.bundle else _PATH


def _layout(args: Args) -> object:
    bundles = {"bundles": {"numBundles": args.bundles}} if args.bundles else {}
    lists = {"replication_clusters": args.clusters, "allowed_clusters": args.allowed}
    return bundles | {key: clusters for key, clusters in lists.items() if clusters}


def _confirm_clearing(_: AdminClient, args: Args) -> None:
    if not args.force:
        where = f"{args.namespace}/{args.bundle}" if args.bundle else args.namespace
        click.confirm(f"Drop the unacked messages in {where}?", abort=True, err=True)


def _check_destination(_: AdminClient, args: Args) -> None:
    if args.destination and not args.bundle:
        raise click.UsageError("--destinationBroker needs --bundle")


VERBS: Final = (
    Verb("list", "List a tenant's namespaces.", "GET /namespaces/{tenant}", [TENANT]),
    on_namespace(
        "create",
        "Add a namespace.",
        "PUT",
        [
            option(
                "-b --bundles", click.IntRange(0, MAX_BUNDLES), "How many bundles; 0 for the broker's default.", "16"
            ),
            option("-c --clusters", flag_types.NAMES, "The clusters that it replicates to.", "us,eu"),
            option(
                "-a --allowed-clusters allowed",
                flag_types.NAMES,
                "The clusters that may serve it. By default, those that it replicates to.",
            ),
        ],
        body=_layout,
    ),
    on_namespace(
        "delete",
        "Remove a namespace that has no topics.",
        "DELETE",
        [switch("-f --force", "Delete its topics too, if the broker allows that.", query="force")],
    ),
    on_namespace("topics", "List a namespace's topics.", "GET /topics"),
    on_namespace("policies", "Show all that is set on a namespace.", "GET"),
    on_namespace("bundles", "Show the boundaries of a namespace's bundles.", "GET /bundles"),
    Verb(
        "unload",
        "Release a namespace's bundles, or move one to another broker.",
        lambda a: f"PUT {_namespace_or_bundle(a)}/unload",
        [
            NAMESPACE,
            option("-b --bundle", flag_types.BUNDLE, f"Only this bundle, such as {A_BUNDLE}.", A_BUNDLE),
            option(
                "-d --destinationBroker destination",
                flag_types.BROKER,
                "The broker that takes the bundle.",
                "broker-2:8080",
                query="destinationBroker",
            ),
        ],
        before=_check_destination,
    ),
    on_namespace(
        "split-bundle",
        "Split a bundle in two.",
        "PUT /{bundle}/split",
        [
            required("-b --bundle", flag_types.BUNDLE, f"Such as {A_BUNDLE}.", A_BUNDLE),
            switch("-u --unload", "Unload the two new bundles afterwards.", query="unload"),
            option(
                "-san --split-algorithm-name",
                flag_types.TEXT,
                "Such as range_equally_divide.",
                query="splitAlgorithmName",
            ),
        ],
    ),
    Verb(
        "clear-backlog",
        "Ack everything on every topic.",
        lambda a: f"POST {_namespace_or_bundle(a)}/clearBacklog" + ("/{sub}" if a.sub else ""),
        [
            NAMESPACE,
            option("-s --sub", flag_types.SUBSCRIPTION, "Only for this subscription.", "billing"),
            _IN_BUNDLE,
            switch("-force --force", "Do not ask first."),
        ],
        before=_confirm_clearing,
    ),
    Verb(
        "unsubscribe",
        "Delete a subscription from every topic.",
        lambda a: f"POST {_namespace_or_bundle(a)}/unsubscribe/{{sub}}",
        [NAMESPACE, required("-s --sub", flag_types.SUBSCRIPTION, "The subscription.", "billing"), _IN_BUNDLE],
    ),
)
