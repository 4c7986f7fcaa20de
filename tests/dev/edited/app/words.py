NAME = "words one"
