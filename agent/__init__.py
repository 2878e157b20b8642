"""Config, and the assembly of everything else: servers, clients, the dev agent and `Cluster`."""
