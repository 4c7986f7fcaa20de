"""What both ends of a call must agree on: ids, errors, JSON limits, blobs and channel options."""
