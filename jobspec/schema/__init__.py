"""Every block of a job file, and the JSON that Nomad's command line makes of it."""
