"""The one way in to the models: a `Service` takes tasks and gives events, here or over a socket."""
