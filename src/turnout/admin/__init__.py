"""The admin REST API: Pulsar's `/admin/v2` routes, and Turnout's own for its moves.

`http/` is the server. It finds a request's route, authorizes the caller, and gives the handler an `AdminRequest`. Each
other module has the handlers for one kind of resource in its `routes`, and `routes.py` lists those modules.

- Clusters and brokers: `clusters`, `brokers`, `bookies`, `bundles`, `lookup`, and the private `broker_rpc`.
- Tenants and namespaces: `tenants`, `namespaces`, `namespace_properties` and `permissions`.
- Topics: `topics`, `non_persistent`, `topic_properties`, `internal_info`, `stored_ledgers`, `messages`, `schemas`,
  `subscriptions` and `backlogs`. `topic_overview` and `message_preview` are Turnout's own, for the console.
- Policies: `policies`, whose routes come from the policy table, `backlog_quotas` and `replication`.
- Moves: `bookie_clusters` and `migrations`. For observation there are `health`, `metrics/` and `console/`.

A handler decodes the request, calls a lower layer, and returns JSON or raises a `TurnoutError` with its status. One
that needs a loaded topic acquires it, which raises `NotOwner` on any other broker, and the caller is sent to the owner.
Paths, statuses and the opening words of errors are Pulsar's, since scripts match them. `error_wording.py` has the words
that differ from route to route.
"""
