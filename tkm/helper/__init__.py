"""`tkm-helper`, which the operator puts into pods. It is told its plan in a variable, and is no command for people."""
