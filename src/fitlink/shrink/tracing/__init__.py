"""Reading a trial link with the decoders of `stack`, to prove what its calls pass."""
