"""A request's way to a route: serving, routing, guards, access and relays."""
