"""Open the pickles of release 0.1.0, which hold its private objects.

`names` lets pickle find a stand-in for each of those, and `objects` turns them into the public data that today's
pickles hold. That release kept no rule's text, so `schemas` writes it back from the parsed form.
"""
