"""The `tidewire` command."""
