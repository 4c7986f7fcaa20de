"""Runs seeded traffic against a deployment that is being broken, and checks what happened against the promises."""
