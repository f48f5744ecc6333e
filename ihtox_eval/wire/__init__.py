"""The APIs of model servers: their requests, responses and streams. There is no I/O here but
the questions in servers.py.

To add an API, write a subclass of `base.Api` in a file of its own, and list it in `apis.APIS`.
The proxy guards those that also subclass `writing.GuardedApi`.
"""
