"""Work in other processes: the pipe protocol, and pinned side environments."""
