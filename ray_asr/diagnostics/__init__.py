"""The checks of a machine (`doctor`) and of a corpus (`inspect`)."""
