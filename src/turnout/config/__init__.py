"""A broker's settings, and how they are read from Pulsar's `broker.conf` and from environment variables.

`loader.load_settings` takes the defaults, a file's bytes and the environment, where each outranks the one before. It
returns one frozen `Settings`, which is all that the rest of the broker sees.

- `settings`, `security` and `store_security` declare each setting once, with `setting_field.key`: its key in
  `broker.conf`, its default, its description and its bounds. The loader and the manual's page of settings both read
  those declarations.
- `changes` works out the settings that are in force after a dynamic setting has changed, or the file was read again.
- `properties_file` parses the syntax of a Java properties file.
- `pulsar_defaults` knows every key of Pulsar's and its default, from `pulsar_defaults.conf`. So the loader can report
  just those keys that have been changed and have no effect in Turnout.
- `listeners` parses `advertisedListeners`, `java_options` the JVM's `-D` options, and `jaas_file` a file of logins.
- `process_ports` gives each of several processes its own ports, from one `Settings`.
- `store_credentials` turns the settings for ZooKeeper and bookies into the values of `store_access`.

A file that starts Pulsar starts Turnout, with a warning for each value that is taken differently. The exception is a
setting for security: if Turnout cannot keep it, the start fails with `BadSettings`.
"""
