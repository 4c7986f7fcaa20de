"""What Stepwell does to a graph's calls, with a folder for each policy. `chains.py` gives their order."""
