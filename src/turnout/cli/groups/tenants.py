"""`tenants`."""

from typing import Final

from turnout.cli import values
from turnout.cli.verbs import Args, Verb, argument, option, path, switch
from turnout.client.admin import AdminClient

_TENANT: Final = argument("tenant", values.name("tenant"))
_DETAILS: Final = (
    _TENANT,
    option("-r --admin-roles roles", values.NAMES, "The roles that may administer it."),
    option("-c --allowed-clusters clusters", values.NAMES, "The clusters that it may use."),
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
    Verb("get", "Show a tenant's roles and clusters.", "GET /tenants/{tenant}", [_TENANT]),
    Verb(
        "create",
        "Add a tenant, by default with every cluster.",
        "PUT /tenants/{tenant}",
        _DETAILS,
        before=_allow_every_cluster,
        body=_details,
    ),
    Verb("update", "Change what is given.", "POST /tenants/{tenant}", _DETAILS, before=_keep_the_rest, body=_details),
    Verb(
        "delete",
        "Remove a tenant that has no namespaces.",
        "DELETE /tenants/{tenant}",
        [_TENANT, switch("-f --force", "Delete its namespaces too, if the broker allows that.")],
        query={"force": "force"},
    ),
)
