"""Everything that talks to Redis. Each operation is a Lua function in `lua/` with a typed caller here."""
