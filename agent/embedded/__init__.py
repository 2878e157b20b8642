"""`Cluster`, and the handles that it gives out."""
