"""The protocols. Each turns a body into requests, and their rounds into its own records."""
