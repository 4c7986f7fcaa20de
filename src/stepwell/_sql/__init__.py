"""How a service reaches its tables, in PostgreSQL or SQLite."""
