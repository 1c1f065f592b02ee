"""Where tasks run: threads or a cluster, with their memory and progress."""
