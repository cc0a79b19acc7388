"""The command line: words, then a checked plan, then its actions one by one."""
