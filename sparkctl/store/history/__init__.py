"""What has happened, in two files of their own: readings and incidents, and the gateway's requests.

Nothing is decided from them, so losing either stops nothing.
"""
