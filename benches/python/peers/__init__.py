"""Each peer in the fastest form that its documentation allows.

A function that returns a `Case` has asserted the peer's answers first.
"""
