"""A schedule read against its workload and target, and the rules that it must keep."""
