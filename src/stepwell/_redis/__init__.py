"""How a service reaches Redis: its address, its connections, and the Lua scripts that it runs there."""
