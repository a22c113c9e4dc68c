"""Events, and how they are read and folded into messages. Clients and servers share this code."""
