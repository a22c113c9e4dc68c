"""Where requests go, and what their errors mean."""
