"""The playground, where a visitor tries an agent."""
