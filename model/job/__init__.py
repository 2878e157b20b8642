"""A job and its blocks, with their defaults, diffs, statuses and retries."""
