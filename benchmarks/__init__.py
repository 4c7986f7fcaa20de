"""What durability costs: the same graphs on Stepwell and on bare LangGraph. Run it with `make bench`."""
