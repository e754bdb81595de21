"""Serves a compiled model over HTTP, and queries one. `docs/serving.md` lists routes and limits.

A client uploads its evaluation keys once, which starts a session on the server. Its later requests
name that session and carry only the model's inputs. A client may also leave an encrypted input in
its session, as a stored input, and omit it from later requests. A run is one request to compute the
model. The server keeps its sessions in a folder called the store.

A model's `Interface` describes its parameters, inputs, results and keys, and its fingerprint is a
hash of that description. A public input is one that is sent unencrypted. A table is an input or
result with any number of rows.

- Both sides use `protocol` for routes and headers, and `messages` for the bodies.
- For the client, start at `connection`. It sends inputs through `request_sender`, which uses
  `remote_session` for the session and `transport` for HTTP.
- For the server, start at `application`, which has the routes. `listening` opens the socket,
  `guard` authenticates requests, `service` runs the model, and `sessions` keeps the keys on disk.
"""
