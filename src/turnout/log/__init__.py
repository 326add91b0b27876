"""A topic's durable state: its list of ledgers, its cursors, the cache and retention."""
