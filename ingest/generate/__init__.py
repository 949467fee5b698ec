"""Having a model write its own answers, which become the responses of its keys."""
