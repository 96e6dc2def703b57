"""The gateway, an agent's only route out of its sandbox.

It checks each model call, adds the real key, sends the call to the provider, and records it in the ledger.
"""
