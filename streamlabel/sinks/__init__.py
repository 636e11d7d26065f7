"""`export --follow`: the labels of a broker's services, each once, in a folder or a database."""
