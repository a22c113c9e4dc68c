"""`tidewire submit`: run a file of requests as a group."""
