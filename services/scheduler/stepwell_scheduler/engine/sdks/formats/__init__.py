"""The providers' wire formats, each read as LangChain's messages and written back."""
