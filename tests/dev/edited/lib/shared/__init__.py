NAME = "shared one"
