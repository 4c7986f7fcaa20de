NAME = "lazy one"
