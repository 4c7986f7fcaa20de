"""Crons: what clients ask of them, and the runs that their ticks start."""
