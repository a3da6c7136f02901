"""From a schedule to source, and to a kernel that is built, checked and timed."""
