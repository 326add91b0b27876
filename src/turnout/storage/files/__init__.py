"""`LedgerStorage` in a folder, which the processes of one machine share without a server.

    catalog.db      each ledger's record, and the counter of ids
    journals/<id>/  one process's recent appends, for all of its ledgers
    ledgers/<id>    one ledger's entries

It works as a bookie does. An append is encoded as one block. The journal writes all waiting blocks as one batch, syncs
once, and confirms them. Confirmed blocks stay in memory until they are copied to their ledgers' files. A checkpoint
syncs those files, and only then deletes the journal segment. Reads use memory and the ledgers' files, and only a
recovery reads a journal.

- `store` implements the interface. `layout` sets up the folder, and `catalog` keeps the records.
- `journal` has the group commit and the checkpoints. `journal_files` does its I/O, and has the rule for fencing.
- `ledger_file` reads and writes a ledger's file, and `entry_index` makes small reads from one cheap.
- `journal_format` and `ledger_format` encode the two kinds of file, with no I/O.
- `recovery` replays the journal of a writer that has died or stalled.
- `thread_pool` runs the calls that block.

A writer looks for fences after each sync and before it confirms, so a recovery finds every confirmed entry. After a
failed write or sync, a journal is never written again. Every block has checksums, and a read reports damage instead of
passing over it. There is one copy of each entry, whatever the ledger's quorums say.
"""
