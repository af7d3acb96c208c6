"""The link: a gRPC stream over a private unix socket, relayed through mutual TLS 1.3.

gRPC's own TLS accepts TLS 1.2 and AES-128, so Python's `ssl` carries the bytes.
"""
