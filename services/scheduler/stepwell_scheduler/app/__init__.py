"""What a client can ask of a scheduler, written once for every protocol."""
