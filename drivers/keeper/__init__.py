"""The keeper: one small process that is the parent of all an agent's tasks.

It imports only the standard library, to stay small. `docs/architecture.md` describes its protocol.
"""

PROTOCOL_VERSION = 2
SOCKET = "socket"
LEDGER = "ledger"
MARK = "YURT_TASK"
"""In every task's environment, so that its descendants can be told from other processes."""
NAMESPACES = ("--unshare-user", "--unshare-pid", "--unshare-ipc", "--cap-drop", "ALL")
"""What bubblewrap is told of every sandbox."""
