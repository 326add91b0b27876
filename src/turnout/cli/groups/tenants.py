"""`turnout admin tenants`: tenants, their roles and their clusters."""

from typing import Final

from turnout.cli import flag_types
from turnout.cli.verb_flags import TENANT, option, switch
from turnout.cli.verbs import Args, Verb, path
from turnout.client.admin import AdminClient

_DETAILS: Final = (
    TENANT,
    option("-r --admin-roles roles", flag_types.NAMES, "The roles that may administer it.", "acme-admin"),
    option("-c --allowed-clusters clusters", flag_types.NAMES, "The clusters that it may use."),
)


def _allow_every_cluster(admin: AdminClient, args: Args) -> None:
    args.clusters = args.clusters or admin.get("/clusters")


def _keep_the_rest(admin: AdminClient, args: Args) -> None:
    stored = admin.get(path("/tenants/{tenant}", args))
    args.roles = stored.get("adminRoles") if args.roles is None else args.roles
    args.clusters = stored.get("allowedClusters") if args.clusters is None else args.clusters


def _details(args: Args) -> object:
    return {"adminRoles": args.roles or [], "allowedClusters": args.clusters}


VERBS: Final = (
    Verb("list", "List the tenants.", "GET /tenants"),
    Verb("get", "Show a tenant's roles and clusters.", "GET /tenants/{tenant}", [TENANT]),
    Verb(
        "create",
        "Add a tenant, by default with every cluster.",
        "PUT /tenants/{tenant}",
        _DETAILS,
        before=_allow_every_cluster,
        body=_details,
    ),
    Verb(
        "update",
        "Change a tenant's roles or clusters. What you leave out stays as it is.",
        "POST /tenants/{tenant}",
        _DETAILS,
        before=_keep_the_rest,
        body=_details,
    ),
    Verb(
        "delete",
        "Remove a tenant that has no namespaces.",
        "DELETE /tenants/{tenant}",
        [TENANT, switch("-f --force", "Delete its namespaces too, if the broker allows that.", query="force")],
    ),
)
