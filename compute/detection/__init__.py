"""The work of `attnlake detect`, which finds how well a label of two values can be predicted."""
