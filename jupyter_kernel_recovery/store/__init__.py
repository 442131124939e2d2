"""What is kept on disk: the journal, the records of live kernels, and the snapshot folder."""
