"""The actor kernel: mailboxes, supervision, the clock and the generator. It knows nothing of jobs."""
