"""What durability costs: the same graphs on Stepwell and on its peers. Run it with `make bench`."""
