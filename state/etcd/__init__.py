"""What several servers share through etcd: the journal, and the choice of the one that may write it."""
