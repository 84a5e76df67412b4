"""The libraries that run models, behind the contracts in `specchat.decoding.contracts`."""
