"""The HTTPS server to which training code reports its progress."""
