"""Access control: its records, and what they allow."""
