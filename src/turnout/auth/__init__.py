"""Authentication, and the rules of authorization: who a caller is, and what its role may do.

A connection or a REST request shows a token, a password or a TLS certificate. `Authenticator` turns that into a
`Principal`, which has a role. Each command and route states a `RequiredPermission`. `turnout.cluster.authorization`
decides between the two, from the superusers, the tenant's admins and the namespace's `Grants`.

- `principals` has the terms that the others share: `Principal`, `Access` and `RequiredPermission`.
- `authenticator` chooses the method, and takes a role from a certificate. Its keys and passwords can be replaced.
- `proxy_roles` decides who may speak for a client, as Pulsar's proxy does.
- `tokens` checks and signs JSON Web Tokens, and `passwords` checks an htpasswd file. Their libraries are slow to
  import, so each is imported only when its method is on.
- `secret_sources` reads a key or a password file from wherever a setting says.
- `grants` has a namespace's permissions in Pulsar's JSON, and decides whether they admit a role.
- `csrf` keeps web pages in an operator's browser away from the admin API.

Wrong credentials never fall back to the anonymous role, and no error repeats a token, a password or a key. Nothing here
reads the metadata store.
"""
