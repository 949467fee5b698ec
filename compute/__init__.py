"""The mathematics, as plain array functions, and the jobs that apply it to a lake."""
