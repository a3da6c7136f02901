"""Workers as Ray actors.

Ray is imported by a child process alone, the gateway. So it sees neither the driver's command line,
which may hold a password, nor its signal handlers and threads, and it can be ended at any time.
"""
