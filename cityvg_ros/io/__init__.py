"""Reading what comes from outside: files, bags and messages."""
