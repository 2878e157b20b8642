"""Nomad's HTTP API. A route decodes the request, asks an actor, and encodes the answer."""
