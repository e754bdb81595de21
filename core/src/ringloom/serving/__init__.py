"""A compiled model over HTTP. `docs/serving.md` describes the routes and the limits.

`protocol` and `messages` are common to both sides. The client is `connection`, over `transport`.
The server is `listening`, `application`, `service` and `sessions`, from the socket to the disk.
"""
