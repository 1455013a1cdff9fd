"""The forward pass: the FastConformer encoder, and the transducer's prediction and joint networks."""
