"""CSI v1, over gRPC on a Unix socket. Its modules need the extra `yurt[csi]`, so they are imported late."""
