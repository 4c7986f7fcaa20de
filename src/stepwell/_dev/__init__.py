"""`stepwell dev`: a whole deployment as supervised processes on loopback."""
