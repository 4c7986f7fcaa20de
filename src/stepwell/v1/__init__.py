"""The stubs of `protos/stepwell/v1`. `make stubs` writes them."""
