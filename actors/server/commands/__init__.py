"""Every way in which the state can change. HTTP, the embedded API and the server's own actors all use these."""
