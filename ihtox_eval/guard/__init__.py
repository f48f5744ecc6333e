"""The guard's policy, and its exchange with a server. The engines and the proxy do the I/O."""
