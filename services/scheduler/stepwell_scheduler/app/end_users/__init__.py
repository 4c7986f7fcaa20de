"""What an end user may see of a graph and put into it: the conversation, unless the config opens more."""
