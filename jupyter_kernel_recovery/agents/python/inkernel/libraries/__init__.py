"""One file for each library that snapshots know. `contract` says what each may define."""
