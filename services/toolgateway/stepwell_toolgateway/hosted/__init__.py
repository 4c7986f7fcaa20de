"""The tools that the gateway hosts, and where they come from."""
