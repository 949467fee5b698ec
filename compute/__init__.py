"""The analyses, the jobs that apply them to a lake, and the runners of every stage's tasks."""
